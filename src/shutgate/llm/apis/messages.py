"""Anthropic's Messages API, with its endpoint that counts tokens."""

import re
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shutgate.llm.apis.base import ModelApi
from shutgate.llm.apis.messages_replies import MessagesFilter
from shutgate.llm.apis.messages_tools import PREDEFINED_TOOLS, MessagesTools
from shutgate.llm.findings import RequestFindings, RequestRefused, ToolKind, names, nested, objects_in, whole_number
from shutgate.llm.prices import TokenCounts
from shutgate.llm.reply_filter import ReplyFilter
from shutgate.llm.stream_meter import StreamMeter, text_bytes
from shutgate.llm.usage import BadUsage, UsageReport, count, free_if_counted, unknown_counts, with_reported_cost
from shutgate.policy.model import Provider
from shutgate.policy.values import Json

MAX_SERVER_TOOL_ROUNDS = 10  # after which the provider stops with `pause_turn`
_TOOLS_WITHOUT_FEES = ("mcp_toolset", "tool_search_", "web_fetch_")
_DEFAULT_VERSION = "2023-06-01"
_LEAST_THINKING_TOKENS = 1024

# The values of `anthropic-beta`, without their dates, that add no recipient, change no price and keep no data. Some
# only make a field or a tool available, which is then checked in its own right.
_BETAS = names(
    """advanced-tool-use advisor-tool cache-diagnosis claude-code compact computer-use context-management
    dangerous-tool-use effort extended-cache-ttl fallback-credit fine-grained-tool-streaming inline-tools
    interleaved-thinking mid-conversation-output-config mid-conversation-system mid-conversation-system-clear-at
    mid-conversation-tool-changes model-context-window-exceeded output-128k output-300k pdfs per-turn-control
    prompt-caching structured-outputs task-budgets thinking-binding-controls thinking-display-titles
    thinking-display-updates thinking-token-count token-counting token-efficient-tools tool-search-tool"""
)
_BETAS_READ_UNTIL = "20270101"  # A later version of a beta may do something else.
# Claude Code asks for these, and Anthropic does not say what they do. No field of a request needs them.
_DROPPED_BETAS = names("afk-mode redact-thinking")
_dated_beta = re.compile(r"(.*)-([0-9]{4}-?[0-9]{2}-?[0-9]{2})").fullmatch
# The content blocks that give the model nothing but their own bytes.
_TEXT_PARTS = names(
    """browser_state compaction redacted_thinking search_result text thinking tool_removal tool_result tool_use"""
)
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_KNOWN_COUNTS = frozenset(_INPUT_COUNTS) | names(
    "cached_tokens completion_tokens output_tokens prompt_tokens total_tokens"
)


class _Event(Struct, gc=False):
    type: str | None = None
    message: UsageReport | str | None = None
    delta: Any = None
    usage: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode


class MessagesMeter(StreamMeter):
    def error_event(self, error_body: bytes) -> bytes:
        return b"event: error\ndata: %b\n\n" % error_body

    def _note(self, data: bytes, name: bytes | None) -> bool:
        event = _decode_event(data)
        kind = event.type or (name or b"").decode()
        if kind == "content_block_delta":
            self.output_bytes += text_bytes(event.delta)
            self._report_is_current = False
        elif kind == "message_start" and isinstance(event.message, UsageReport):
            self.served_by = event.message.served_by()
            self._update_usage(event.message.usage)
        elif kind == "message_delta":
            self.whole = bool(nested(event.delta, "stop_reason"))  # some servers send no `message_stop`
            self._report_is_current = False
            self._update_usage(event.usage)
            self._report_is_current = nested(event.usage, "output_tokens") is not None
        elif kind == "message_stop":
            self.whole = self.over = True
        elif kind == "error" or event.error:
            self.over = self.failed = True
            self.error = event.error
        return True

    def _update_usage(self, later: Any) -> None:
        """The counts are running totals. A later report leaves out those that have not changed, or gives them as 0."""
        if type(later) is not dict:
            return
        earlier = self._latest_report.usage if self._latest_report else {}
        usage = earlier | {name: value for name, value in later.items() if value is not None}
        if _total_input(usage) < _total_input(earlier):
            usage |= {name: max(count(earlier, name), count(usage, name)) for name in _INPUT_COUNTS}
        if _cache_lifetimes(earlier) > _cache_lifetimes(usage):
            usage["cache_creation"] = earlier["cache_creation"]
        if count(usage, "output_tokens") < count(earlier, "output_tokens"):
            raise BadUsage("output_tokens")
        self._latest_report = UsageReport(usage)


class MessagesApi(ModelApi):
    name = "messages"
    provider_api = "anthropic"
    path = "/messages"
    prompt_field = "messages"
    fields = names(
        """cache_control context_management diagnostics max_tokens messages metadata model output_config safeguards
        server_timeout_minutes stop_sequences stream system temperature thinking tool_choice tools top_k top_p"""
    )
    dropped_fields = frozenset()
    inapplicable_pins = frozenset()
    is_billed = True
    has_one_prompt = True
    meter_type: ClassVar[type[StreamMeter] | None] = MessagesMeter
    tool_format = MessagesTools()
    filter_type: ClassVar[type[ReplyFilter] | None] = MessagesFilter

    def url(self, base_url: str) -> str:
        """Anthropic's SDK takes a base URL without `/v1`."""
        parts = urlsplit(base_url)
        return parts._replace(path=f"{parts.path.rstrip('/').removesuffix('/v1')}/v1{self.path}").geturl()

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def passed_headers(self, version: str | None, betas: str | None, findings: RequestFindings) -> dict[str, str]:
        headers = {"anthropic-version": version or _DEFAULT_VERSION}
        if not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", headers["anthropic-version"]):
            raise RequestRefused("invalid_request", "The `anthropic-version` header must be a date.")
        passed = []
        for beta in filter(None, map(str.strip, (betas or "").split(","))):
            dated, field = _dated_beta(beta), f"anthropic-beta.{beta}"
            name, date = (dated[1], dated[2].replace("-", "")) if dated else (beta, "")
            if name in _DROPPED_BETAS and field not in findings.route.allow_fields:
                continue
            if name not in _BETAS or date > _BETAS_READ_UNTIL:
                findings.require_permission(field)
            passed.append(beta)
        if passed:
            headers["anthropic-beta"] = ",".join(passed)
        return headers

    def tool_kind(self, tool: dict[str, Json]) -> ToolKind:
        kind = tool.get("type")
        if kind in (None, "custom"):
            return ToolKind.OWN
        if str(kind).startswith(PREDEFINED_TOOLS):
            return ToolKind.PREDEFINED
        return ToolKind.HOSTED if str(kind).startswith(_TOOLS_WITHOUT_FEES) else ToolKind.HOSTED_FOR_A_FEE

    def inspect_part(self, part: dict[str, Json], findings: RequestFindings) -> None:
        kind, source = part.get("type"), part.get("source")
        inline_data = nested(source, "data") if nested(source, "type") == "base64" else None
        if kind == "image":
            findings.add_image(inline_data)
        elif kind == "document":
            if nested(source, "type") not in ("text", "content"):
                findings.add_file(inline_data)
        elif kind == "tool_reference":
            findings.add_tool_reference(part.get("tool_name"))
        elif kind == "tool_addition":
            findings.add_tool_reference(nested(part, "tool", "name"))
        elif kind is not None and kind not in _TEXT_PARTS:
            findings.add_unknown_content()

    def finish_request(self, body: dict[str, Json], provider: Provider, findings: RequestFindings) -> int | None:
        _check_safeguards(body.get("safeguards"), findings)
        if findings.hosted_tools:
            findings.model_calls += MAX_SERVER_TOOL_ROUNDS
        compacts = _check_context_edits(body, findings)
        if compacts:
            findings.model_calls *= 2  # a compaction may come before each call
        asked = whole_number(body, "max_tokens", 0)
        cap = findings.route.max_output_tokens
        if cap is None:
            return None
        if asked is not None and asked <= cap:
            cap = asked
        elif asked is not None:
            _shrink_thinking(body, cap, asked)
        body["max_tokens"] = cap
        return cap * findings.model_calls  # the cap applies to each call of the model

    def may_write_cache(self, body: bytes) -> bool:
        return body.rfind(b'"cache_control"') >= 0  # Clients mark their last message, so the search starts there.

    def read_usage(self, report: UsageReport, long_cache: bool) -> TokenCounts | None:
        usage = report.usage
        if nested(usage, "input_tokens") is None or nested(usage, "output_tokens") is None:
            return None
        try:
            tokens = _all_iterations(usage, long_cache)
            more_input, more_output = unknown_counts(usage, _KNOWN_COUNTS)
        except BadUsage:
            return None
        if tokens.total_input == 0:  # a server that does not count
            return None
        tokens += TokenCounts(0, more_output, cache_write=more_input)
        return with_reported_cost(replace(tokens, us_only=usage.get("inference_geo") == "us"), usage)

    def refusal_fields(self, body: dict[str, Json], reason: str) -> dict[str, Json]:
        """Anthropic's tool runner asks the provider to keep the conversation. Told this, it sends all of it instead."""
        if "thread" in body and reason in ("field_not_allowed", "cost_unbounded"):
            return {"details": {"error_code": "thread_unsupported_request"}}
        return {}


class CountTokensApi(MessagesApi):
    name = "count_tokens"
    path = "/messages/count_tokens"
    fields = names("cache_control context_management messages model output_config system thinking tool_choice tools")
    inapplicable_pins = (MessagesApi.fields | {"service_tier"}) - fields
    is_billed = False
    meter_type = None
    filter_type = None

    def finish_request(self, body: dict[str, Json], provider: Provider, findings: RequestFindings) -> int:
        _check_context_edits(body, findings)
        return 0

    def read_usage(self, report: UsageReport, long_cache: bool) -> TokenCounts | None:
        return free_if_counted(report)


def _check_safeguards(safeguards: Json, findings: RequestFindings) -> None:
    """Claude Code's auto mode has the provider review the reply's tool calls, at no charge. No other kind is known."""
    if safeguards is None or "safeguards" in findings.route.set_fields:
        return
    if type(safeguards) is not list or any(nested(each, "type") != "dangerous_tool_use" for each in safeguards):
        findings.require_permission("safeguards")


def _check_context_edits(body: dict[str, Json], findings: RequestFindings) -> bool:
    """Returns whether an edit may do more than clear part of the context, which needs the route's permission."""
    management = body.get("context_management")
    if management is None:
        return False
    edits = nested(management, "edits") or []
    only_clears = (
        type(management) is dict
        and management.keys() <= {"edits"}
        and type(edits) is list
        and all(str(nested(edit, "type")).startswith(("clear_thinking_", "clear_tool_uses_")) for edit in edits)
    )
    if not only_clears and "context_management" not in findings.route.set_fields:
        findings.require_permission("context_management")
    return not only_clears


def _shrink_thinking(body: dict[str, Json], cap: int, asked: int) -> None:
    """Anthropic rejects a budget that is not below the cap, so one that no longer fits keeps its share of the cap."""
    budget = nested(body, "thinking", "budget_tokens")
    if type(budget) is int and cap <= budget < asked:
        body["thinking"] = {**body["thinking"], "budget_tokens": max(_LEAST_THINKING_TOKENS, budget * cap // asked)}


def _all_iterations(usage: dict[str, Any], long_cache: bool) -> TokenCounts:
    """The top-level counts cover the iterations that wrote the message. They leave out the rest, such as compaction."""
    of_message = of_others = TokenCounts(0, 0)
    for iteration in objects_in(usage.get("iterations")):
        if iteration.get("type") in ("message", "fallback_message"):
            of_message += _counts(iteration, long_cache)
        else:
            of_others += _counts(iteration, long_cache)
    top_level = _counts(usage, long_cache)
    if of_message.total_input + of_message.output > top_level.total_input + top_level.output:
        return of_message + of_others
    return top_level + of_others


def _counts(usage: dict[str, Any], long_cache: bool) -> TokenCounts:
    written = max(count(usage, "cache_creation_input_tokens"), _cache_lifetimes(usage))
    long = count(nested(usage, "cache_creation"), "ephemeral_1h_input_tokens")
    if long_cache:  # whatever is not said to be short may be long
        long = written - count(nested(usage, "cache_creation"), "ephemeral_5m_input_tokens")
    read = count(usage, "cache_read_input_tokens")
    return TokenCounts(count(usage, "input_tokens"), count(usage, "output_tokens"), read, written - long, long)


def _cache_lifetimes(usage: dict[str, Any]) -> int:
    """The tokens written to the cache whose lifetime is given."""
    return sum(
        count(nested(usage, "cache_creation"), f"ephemeral_{lifetime}_input_tokens") for lifetime in ("5m", "1h")
    )


def _total_input(usage: dict[str, Any]) -> int:
    return sum(count(usage, name) for name in _INPUT_COUNTS)
