"""The examples and the pages' code, in this process, as the frameworks are slow to import."""

import importlib
import re
import runpy
import shutil
from pathlib import Path

import pytest

from tests.rigs.frameworks import FRAMEWORKS, Script

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/frameworks"


def scripted(name, *turns):
    rig, script = importlib.import_module(f"tests.rigs.frameworks.{name}"), Script(list(turns))
    return script, rig.Model(script=script) if hasattr(rig, "Model") else rig.model(script)


def run_page(project, monkeypatch, name, **given):
    page = (ROOT / "docs" / name).read_text()
    project.write(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.chdir(project.folder)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), given)
    return given


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_an_example_pauses_and_resumes(project, monkeypatch, capsys, name):
    shutil.copy(EXAMPLES / "shutgate.yaml", project.path)
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("builtins.input", lambda prompt: project.gate().approve(re.search(r"ap_\w+", prompt)[0]))
    order = {"order_id": "ord_7"}
    script, model = scripted(name, [("lookup_order", order)], [("create_refund", order | {"amount": 150.0})])
    runpy.run_path(EXAMPLES / f"with_{name}.py")["main"](model)
    assert capsys.readouterr().out == "Refunded 150.0 for ord_7\ndone\n"
    assert script.offered[0] == ["create_refund", "lookup_order"]
    assert project.records(event="decision")[-1]["reason"] == "human_approved"


def test_the_frameworks_page(project, monkeypatch, capsys):
    _, model = scripted("langchain", [("create_refund", {"order_id": "ord_1", "amount": 5000})])
    run_page(project, monkeypatch, "frameworks.md", model=model)["gate"].close()
    assert capsys.readouterr().out == "argument_not_allowed\n"


def test_the_telemetry_page(project, monkeypatch):
    exported = []
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    monkeypatch.setattr("opentelemetry.sdk.trace.export.ConsoleSpanExporter.export", lambda _, s: exported.extend(s))
    run_page(project, monkeypatch, "telemetry.md")["gate"].close()
    assert [span.name for span in exported] == ["execute_tool kb.read"]


def test_the_testing_page(project, monkeypatch):
    page = run_page(project, monkeypatch, "testing.md")
    for case in page["test_refund_amounts"].pytestmark[0].args[1]:
        page["test_refund_amounts"](*case)
    page["test_a_large_refund_waits_and_runs_once"](project.gate())
    page["test_a_misled_model_cannot_close_tickets"](project.gate())
