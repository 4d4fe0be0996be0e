import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from shutgate.integrations.otel import trace_decisions
from tests.integrations.shop import LARGE, WIPE, stopped


@pytest.fixture
def tracing(shop, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace_decisions(shop.gate, provider)
    return provider, spans


def test_each_decision_is_one_child_span_with_no_argument_in_it(shop, tracing):
    provider, spans = tracing
    trace_decisions(shop.gate, provider)
    run = shop.gate.run(agent="bot", tenant="acme", user="MARKER", id="r1")
    with provider.get_tracer("app").start_as_current_span("task") as task:
        run.call("kb_read", shop.kb_read, {"q": "MARKER"})
        run.authorize(*WIPE)
        waiting = run.authorize("refund", LARGE[1] | {"currency": "USD"})
        run.authorize("a sentence with a MARKER in it")
        run.authorize("refund", {"MARKER": 1})
    allowed, denied, held, *_ = decisions = spans.get_finished_spans()[:-1]
    assert [span.parent.span_id for span in decisions] == [task.get_span_context().span_id] * 5
    assert (allowed.name, allowed.status.status_code) == ("execute_tool kb_read", StatusCode.UNSET)
    assert dict(allowed.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "kb_read",
        "gen_ai.agent.name": "bot",
        "shutgate.tenant": "acme",
        "shutgate.run.id": "r1",
        "shutgate.outcome": "allow",
        "shutgate.reason": "policy_ok",
        "shutgate.rule": "shutgate.yaml:3",
        "shutgate.policy": shop.project.records(event="decision")[0]["policy"],
    }
    assert (denied.status.status_code, denied.attributes["error.type"]) == (StatusCode.ERROR, "tool_not_allowed")
    assert (held.status.status_code, held.attributes["shutgate.approval.id"]) == (StatusCode.UNSET, waiting.approval_id)
    assert all(task.start_time - 1000 <= span.start_time < span.end_time for span in decisions)
    assert not any("MARKER" in span.to_json() for span in decisions)


def test_a_model_calls_decision_names_its_route(shop, tracing):
    stopped(shop.gate.run().dispatch, "returns", {"messages": []})
    (span,) = tracing[1].get_finished_spans()
    assert (span.name, span.attributes["error.type"]) == ("route returns", "route_not_allowed")


def test_a_broken_tracer_changes_no_decision(shop, tracing):
    class Broken(SimpleSpanProcessor):
        def on_start(self, *_, **__):
            raise RuntimeError

    tracing[0].add_span_processor(Broken(InMemorySpanExporter()))
    assert shop.gate.run().call("kb_read", shop.kb_read, {"q": "returns"}) == "30 days"
