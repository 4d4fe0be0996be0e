"""JSON in the text of a reply to a request that requires a tool call.

Frameworks such as smolagents run JSON that they find in the text of a reply that has no call. So such text counts as a
call that cannot be judged, and is passed on only beside a call that was allowed.
"""

from collections.abc import Iterable

from shutgate.llm.reply_filter import ProposedCall
from shutgate.llm.tool_format import ToolName
from shutgate.policy.values import Json

_PROBLEM = "A tool call was required, and the model wrote JSON in its text instead. Call the tool itself."
_LEFT_OUT = "(JSON in this text was left out.)"


def stand_for_text(call: ProposedCall) -> None:
    """Makes this the call under which the text is recorded."""
    call.name = ToolName("reply")
    call.reject(_PROBLEM)


class JsonInText:
    """For an API whose text comes in parts. It adds one call to `calls` for the text, so that a stream is held."""

    def __init__(self, calls: list[ProposedCall], is_call_required: bool) -> None:
        self._is_call_required = is_call_required
        self._calls = calls
        self._call: ProposedCall | None = None
        self._cut_parts: set[str] = set()

    @property
    def is_found(self) -> bool:
        return self._call is not None

    def search(self, texts: Iterable[Json]) -> None:
        if self._is_call_required and not self.is_found and any(map(_has_json, texts)):
            self._call = ProposedCall()
            stand_for_text(self._call)
            self._calls.append(self._call)

    def end_reply(self) -> None:
        """If the model has made calls too, only those are decided."""
        if self._call in self._calls and len(self._calls) > 1:
            self._calls.remove(self._call)

    def cut(self, holder: dict[str, Json], field: str = "text") -> None:
        """Unless a call was allowed, puts a sentence in place of a whole text from its first `{` on.

        The sentence keeps the part from being empty, which a provider would reject in the next request.
        """
        if self._call is None or not _has_json(holder.get(field)):
            return
        if any(call.refusal is None for call in self._calls):
            return
        sentence = self._call.refusal if self._call in self._calls else _LEFT_OUT
        before = holder[field].partition("{")[0]
        holder[field] = f"{before}\n\n{sentence}"

    def cut_piece(self, part: str, holder: dict[str, Json], field: str) -> None:
        """The same for the next piece of a streamed text, so that the pieces add up to what `cut` gives."""
        piece = holder.get(field)
        if type(piece) is not str:
            return
        if part in self._cut_parts:
            holder[field] = ""
            return
        self.cut(holder, field)
        if holder[field] != piece:
            self._cut_parts.add(part)


def _has_json(text: Json) -> bool:
    return type(text) is str and "{" in text
