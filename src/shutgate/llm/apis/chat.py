"""OpenAI's chat completions API."""

from typing import Any

import msgspec
from msgspec import Struct

from shutgate.llm.apis.chat_replies import ChatFilter
from shutgate.llm.apis.chat_tools import ChatTools
from shutgate.llm.apis.messages_tools import PREDEFINED_TOOLS
from shutgate.llm.apis.openai_family import GENERATION_FIELDS, OpenAiApi, read_openai_usage
from shutgate.llm.findings import TOOL_USE_TOKENS, RequestFindings, ToolKind, names, nested, whole_number
from shutgate.llm.hosts import is_openai_or_azure
from shutgate.llm.prices import TokenCounts
from shutgate.llm.stream_meter import StreamMeter, UsageReader, text_bytes
from shutgate.llm.usage import UsageReport, count
from shutgate.policy.model import Provider
from shutgate.policy.values import Json, encode_json

MAX_CHOICES = 128
_OLD_CAP, _NEW_CAP = "max_tokens", "max_completion_tokens"
_TEXT_PARTS = names("input_text message output_text redacted_thinking refusal text thinking tool_result tool_use")


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: Any = None
    finish_reason: str | None = None
    usage: Any = None  # where Moonshot puts it


class _Chunk(UsageReport, gc=False):
    choices: list[_Choice] | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class ChatMeter(StreamMeter):
    def __init__(self, request_body: dict[str, Json], read_usage: UsageReader) -> None:
        super().__init__(request_body, read_usage)
        self._caller_wants_usage = nested(request_body, "stream_options", "include_usage") is True
        self._begun: set[int | None] = set()
        self._finished: set[int | None] = set()
        self._service_tier: Any = None
        self._output_by_choice: dict[int | None, int] = {}

    def error_event(self, error_body: bytes) -> bytes:
        return b"data: %b\n\n" % error_body

    def _note(self, data: bytes, name: bytes | None) -> bool:
        if data.startswith(b"[DONE]"):
            self.over = True
            if self._begun and not self._finished:  # some servers never give a `finish_reason`
                self.whole = True
            return self.whole
        chunk = _decode_chunk(data)
        if chunk.error:
            self.over = self.failed = True
            self.error = chunk.error
        if self.served_by is None and chunk.provider:
            self.served_by = chunk.served_by()
        self._service_tier = chunk.service_tier or self._service_tier
        for choice in chunk.choices or ():
            self._note_choice(choice)
        usage = chunk.usage or (chunk.x_groq and nested(chunk.x_groq, "usage")) or self._usage_of_choices(chunk)
        if not usage:
            return True
        self._latest_report = UsageReport(usage, self._service_tier)
        self._report_is_current = True
        # A caller who did not ask for a chunk of usage alone may well read `choices[0]` of it.
        return bool(chunk.choices) or self._caller_wants_usage or self.failed

    def _note_choice(self, choice: _Choice) -> None:
        size = text_bytes(choice.delta)
        self.output_bytes += size
        finishes = bool(choice.finish_reason) and choice.index not in self._finished
        if size or finishes or choice.index not in self._begun:
            self._report_is_current = False
        self._begun.add(choice.index)
        if finishes:
            self._finished.add(choice.index)
        self.whole = len(self._finished) == len(self._begun)

    def _usage_of_choices(self, chunk: _Chunk) -> dict[str, Any] | None:
        """Each choice reports the shared input, and its own output."""
        usage = None
        for choice in chunk.choices or ():
            if type(choice.usage) is dict and "completion_tokens" in choice.usage:
                usage = choice.usage
                self._output_by_choice[choice.index] = count(usage, "completion_tokens")
        if usage is None or len(self._output_by_choice) < len(self._begun):
            return None
        return {**usage, "completion_tokens": sum(self._output_by_choice.values())}


class ChatApi(OpenAiApi):
    name = "chat"
    path = "/chat/completions"
    prompt_field = "messages"
    fields = GENERATION_FIELDS | names(
        """frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens messages n
        presence_penalty reasoning_effort response_format seed stop verbosity"""
    )
    dropped_fields = frozenset()
    inapplicable_pins = frozenset()
    is_billed = True
    has_one_prompt = True
    meter_type = ChatMeter
    tool_format = ChatTools()
    filter_type = ChatFilter

    def tool_kind(self, tool: dict[str, Json]) -> ToolKind:
        kind = tool.get("type")
        if kind in (None, "function", "custom"):
            return ToolKind.OWN
        if str(kind).startswith(PREDEFINED_TOOLS):  # a server in front of Claude passes these on
            return ToolKind.PREDEFINED
        return ToolKind.HOSTED_FOR_A_FEE

    def inspect_part(self, part: dict[str, Json], findings: RequestFindings) -> None:
        kind = part.get("type")
        if kind is None:  # a message
            if part.get("audio"):
                findings.add_audio()
        elif kind == "image_url":
            image = part.get("image_url")
            findings.add_image_url(nested(image, "url") or image)
        elif kind == "file":
            findings.add_file(None if nested(part, "file", "file_id") else nested(part, "file", "file_data"))
        elif kind in ("input_audio", "audio_url"):
            findings.add_audio()
        elif kind not in _TEXT_PARTS:
            findings.add_unknown_content()

    def finish_request(self, body: dict[str, Json], provider: Provider, findings: RequestFindings) -> int | None:
        route = findings.route
        if body.get("stream") and "stream_options" not in route.set_fields:
            options = body.get("stream_options")
            body["stream_options"] = {**(options if type(options) is dict else {}), "include_usage": True}
        if body.get("functions"):
            findings.added_tokens += TOOL_USE_TOKENS
        findings.unbounded.update(findings.hosted_tools)  # this API has no limit on their use
        findings.choices = whole_number(body, "n", 1, MAX_CHOICES) or 1
        # Some servers read a cap of 0 as no cap.
        asked = {name: whole_number(body, name, 1) for name in (_OLD_CAP, _NEW_CAP)}
        if route.max_output_tokens is None:
            return None
        cap = min([route.max_output_tokens, *filter(None, asked.values())])
        for name in asked:
            body.pop(name, None)
        # OpenAI's newer models reject the old name, and many other servers silently ignore the new one.
        pins_new_name = route.set_fields.get(_NEW_CAP) is not None
        if pins_new_name or (is_openai_or_azure(provider.base_url) and asked[_OLD_CAP] is None):
            body[_NEW_CAP] = cap
        else:
            body[_OLD_CAP] = cap
        # What the model rejects of a prediction is billed as output.
        predicted = len(encode_json(body["prediction"])) if body.get("prediction") else 0
        return (cap + predicted) * findings.choices

    def read_usage(self, report: UsageReport, long_cache: bool) -> TokenCounts | None:
        return read_openai_usage(report, "prompt_tokens", "completion_tokens", long_cache)
