"""The ids of tool calls. A caller gets random ones from the gate, and the provider gets its own back.

An id ties a request to a conversation, so a model must be unable to guess or choose one. Some providers number their
calls, or let the model write the id, and some of their models fail on any id but their own.
"""

import os
import re
import secrets
import string
import time
from collections.abc import Mapping

from shutgate.llm.findings import RequestRefused
from shutgate.policy.values import Json

MAX_PROVIDER_ID_CHARACTERS = 2**16  # some proxies put a signature in the id
MAX_RESTORED_CHARACTERS = 16 * 2**20  # in one request
# Mistral takes only ids of this form, so its clients rewrite any other.
_SHORT_ID = re.compile("[A-Za-z0-9]{9}")
_LONG_ID = re.compile("call_([0-9a-f]{8})[0-9a-f]{16}")
_RANDOM_ID = re.compile(rf"\b(?:{_LONG_ID.pattern}|{_SHORT_ID.pattern})\b")
_ID_IN_TEXT = re.compile(
    r"""['"]id['"]: ?['"]([^'"\s]{1,128})['"], ?['"]type['"]: ?['"]function['"]"""  # as smolagents repeats a call
    r"""|call_id"?: ?"?(\w{1,128})"""  # as OpenAI Agents does in a nested handoff, and as `id_as_text` does
)


def new_call_id(provider_id: str | None) -> str:
    """A random id that the provider would accept too. OpenAI takes up to 40 characters."""
    if provider_id is not None and _SHORT_ID.fullmatch(provider_id):
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
    return dated_id("call")


def dated_id(kind: str) -> str:
    """The time, and then 64 random bits. New ids sort together, so storing many changes only one page of an index."""
    return f"{kind}_{int(time.time()):08x}{os.urandom(8).hex()}"


def time_part(call_id: str) -> bytes:
    """The second in which `new_call_id` made an id. It is empty for most other ids."""
    found = _LONG_ID.fullmatch(call_id)
    return bytes.fromhex(found[1]) if found else b""


def ids_in_text(text: str) -> list[str]:
    """The ids of the calls that a text spells out, in their order."""
    return ["".join(groups) for groups in _ID_IN_TEXT.findall(text)]


def id_as_text(call_id: str) -> str:
    """For a client that may keep a reply's text and drop its calls."""
    return f"(call_id: {call_id})"


class ProviderIds:
    """Puts the provider's ids into the parts of one request. Its methods copy, and raise RequestRefused."""

    def __init__(self, by_random_id: Mapping[str, str | None], are_in_text: bool) -> None:
        """An id maps to None if the provider gave none."""
        self._by_random_id = by_random_id
        self._are_in_text = are_in_text
        self._restored_characters = 0

    def in_fields(self, holder: dict[str, Json], *fields: str) -> dict[str, Json]:
        restored = dict(holder)
        for name in fields:
            given = holder.get(name)
            if type(given) is str and given in self._by_random_id:
                restored[name] = self._provider_id(given) or given
        return restored

    def in_text(self, message: dict[str, Json]) -> dict[str, Json]:
        """For a client that repeats its calls as text, where the model would read the gate's ids."""
        if not self._are_in_text:
            return message
        content = message.get("content")
        if type(content) is str:
            return {**message, "content": _RANDOM_ID.sub(self._replacement, content)}
        if type(content) is list:
            return {**message, "content": [self._in_part(part) for part in content]}
        return message

    def _in_part(self, part: Json) -> Json:
        if type(part) is dict and type(part.get("text")) is str:
            return {**part, "text": _RANDOM_ID.sub(self._replacement, part["text"])}
        return part

    def _replacement(self, match: re.Match[str]) -> str:
        if match[0] not in self._by_random_id:
            return match[0]
        return self._provider_id(match[0]) or "call"

    def _provider_id(self, random_id: str) -> str | None:
        provider_id = self._by_random_id[random_id]
        self._restored_characters += len(provider_id or "")
        if self._restored_characters > MAX_RESTORED_CHARACTERS:
            detail = (
                f"The ids that the provider gave this conversation's calls are over {MAX_RESTORED_CHARACTERS >> 20}"
            )
            raise RequestRefused("invalid_request", f"{detail} MiB in all.")
        return provider_id
