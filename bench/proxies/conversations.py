"""Requests as a coding agent sends them: a long system prompt, dozens of tools, and a history of calls and results."""

import json
import random
from collections.abc import Iterator
from itertools import count
from typing import Any

TOOLS = 36
TOOL_NAMES = [f"tool_{number}" for number in range(TOOLS)]
_WORDS = ("order", "parcel", "refund", "ledger", "cursor", "buffer", "index", "window", "header", "session", "invoice")
_RULE = 'Before you change a file, read it — and keep to the style of the `{}` module\'s "public" names.\n'
_CODE = '''def {0}_{1}({2}, limit={3}):
    """Returns the {1} of each {0}."""
    if not {2}.get("{1}"):
        raise ValueError(f"no {1} in {{{2}!r}}\\n")
    return [each["{0}"] for each in {2}["{1}"][:limit]]

'''


def coding_request(size_bytes: int, first_words: str, call_ids: Iterator[str] | None = None) -> dict[str, Any]:
    """The fields of a chat request of about this size. Its system prompt and tools alone take 45 kB."""
    rng = random.Random(0)
    call_ids = call_ids or (f"call_{number:024}" for number in count())
    system = first_words + "".join(_RULE.format(rng.choice(_WORDS)) for _ in range(120))
    messages = [{"role": "system", "content": system}, {"role": "user", "content": "Make the failing test pass."}]
    request = {"messages": messages, "tools": [_tool(rng, name) for name in TOOL_NAMES]}
    size = len(json.dumps(request))
    while size < size_bytes:
        turn = _turn(rng, next(call_ids))
        messages += turn
        size += len(json.dumps(turn))
    return request


def _tool(rng: random.Random, name: str) -> dict[str, Any]:
    fields = {word: {"type": "string", "description": f"The {word} to work on."} for word in rng.sample(_WORDS, 4)}
    fields["mode"] = {"type": "string", "enum": ["read", "append", "replace"]}
    schema = {"type": "object", "properties": fields, "required": list(fields)[:2], "additionalProperties": False}
    description = "".join(_RULE.format(word) for word in rng.sample(_WORDS, 4))
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _turn(rng: random.Random, call_id: str) -> list[dict[str, Any]]:
    """The model reads a file, and gets its numbered lines."""
    arguments = json.dumps({"path": f"src/{rng.choice(_WORDS)}.py", "limit": 200})
    call = {"id": call_id, "type": "function", "function": {"name": "tool_0", "arguments": arguments}}
    code = "".join(_CODE.format(*rng.sample(_WORDS, 3), rng.randrange(100)) for _ in range(rng.randint(1, 20)))
    lines = "".join(f"{line:6}\t{text}\n" for line, text in enumerate(code.splitlines(), 1))
    return [
        {"role": "assistant", "content": "I’ll read that file first.", "tool_calls": [call]},  # noqa: RUF001
        {"role": "tool", "tool_call_id": call["id"], "content": lines},
    ]
