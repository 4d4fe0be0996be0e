"""Replies with any text and tool calls, as each API writes them, and every call that a client could find in one."""

import json
from dataclasses import dataclass, field

from tests.rigs.provider import Provider

APIS = ("chat", "responses", "messages")
VERCEL = ("ai@7.1.21", "@ai-sdk/openai@4.0.145", "@ai-sdk/anthropic@4.0.129", "zod@4.6.7")
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
_USAGE = {"input_tokens": 10, "output_tokens": 5}


@dataclass
class Asked:
    """A call that the model asks for. Arguments that are text are sent as they are."""

    name: str
    args: dict | str
    id: str = field(default="call_0", compare=False)  # the gate gives a call another id

    @property
    def text(self):
        return self.args if isinstance(self.args, str) else json.dumps(self.args)

    def pieces(self):
        return [self.text[start : start + 7] for start in range(0, min(len(self.text), 70), 7)] + [self.text[70:]]


def write(api, *parts, turn=0):
    """A reply of these texts and calls: whole, and as a list of events. `turn` sets its items' ids apart."""
    if api == "responses":
        return _responses(parts, 10 * turn)
    return _chat(parts) if api == "chat" else _messages(parts)


def framed(api, events):
    if api == "chat":
        return [f"data: {each if each == '[DONE]' else json.dumps(each)}\n\n".encode() for each in events]
    return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]


def _chat(parts):
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [part for part in parts if isinstance(part, Asked)]
    written = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.text}} for c in calls]
    deltas = [{"role": "assistant", "content": text}]
    for index, call in enumerate(calls):
        start = {"index": index, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        deltas.append({"tool_calls": [start]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in call.pieces()]
    reason, usage = "tool_calls" if calls else "stop", {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    head = {"id": "chat_1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    message = {"role": "assistant", "content": text or None, **({"tool_calls": written} if calls else {})}
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    whole = {**head, "object": "chat.completion", "choices": choices, "usage": usage}
    return whole, [*events, {**head, "choices": [], "usage": usage}, "[DONE]"]


def _responses(parts, offset):
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m"}
    events = [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}]
    output = [{"type": "reasoning", "id": f"rs_{offset + 1}", "summary": [], "encrypted_content": "c2NyaXB0ZWQ="}]
    events += [{"type": f"response.output_item.{s}", "output_index": 0, "item": output[0]} for s in ("added", "done")]
    for index, part in enumerate(parts, 1):
        if isinstance(part, str):
            text = {"type": "output_text", "text": part, "annotations": []}
            item = {"type": "message", "id": f"msg_{offset + index}", "role": "assistant", "content": [text]}
            empty = {**item, "content": []}
            between = [
                {"type": "response.content_part.added", "content_index": 0, "part": {**text, "text": ""}},
                {"type": "response.output_text.delta", "content_index": 0, "delta": part, "logprobs": []},
            ]
        else:
            empty = {"type": "function_call", "id": f"fc_{part.id}", "call_id": part.id, "name": part.name}
            item, empty = {**empty, "arguments": part.text}, {**empty, "arguments": ""}
            between = [{"type": "response.function_call_arguments.delta", "delta": each} for each in part.pieces()]
            between.append({"type": "response.function_call_arguments.done", "arguments": part.text})
        output.append({**item, "status": "completed"})
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": {**empty, "status": "in_progress"}},
            *({**event, "output_index": index, "item_id": item["id"]} for event in between),
            {"type": "response.output_item.done", "output_index": index, "item": dict(output[-1])},
        ]
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {**head, "status": "completed", "output": output, "usage": {**_USAGE, **details, "total_tokens": 15}}
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _messages(parts):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": _USAGE}
    events, content = [{"type": "message_start", "message": {**head, "content": [], "stop_reason": None}}], []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            block, empty, deltas = {"type": "text", "text": part}, {"text": ""}, [{"type": "text_delta", "text": part}]
        else:
            block, empty = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.args}, {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in part.pieces()]
        content.append(block)
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    has_calls = any(isinstance(part, Asked) for part in parts)
    stop = {"stop_reason": "tool_use" if has_calls else "end_turn", "stop_sequence": None}
    events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}, {"type": "message_stop"}]
    return {**head, **stop, "content": content}, events


class Turns:
    """A Provider's `answer`. It gives these replies in turn, each a list of texts and calls, and then says "done"."""

    def __init__(self, *turns):
        self.turns = list(turns)

    def __call__(self, call):
        api = call.path.partition("?")[0].split("/")[2]
        parts = self.turns.pop(0) if self.turns else ["done"]
        whole, events = write(api, *parts, turn=len(self.turns))
        return call.stream(framed(api, events)) if call.body.get("stream") else call.json(whole)


def request(api, *tools, stream=False, answered=()):
    """A request that declares these tools. `answered` has each earlier call, with its result and whether it failed."""
    conversation = [{"role": "user", "content": "Help me."}]
    for call, result, failed in answered:
        if api == "chat":
            conversation += [write(api, call)[0]["choices"][0]["message"]]
            conversation += [{"role": "tool", "tool_call_id": call.id, "content": result}]
        elif api == "responses":
            conversation += [{"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.text}]
            conversation += [{"type": "function_call_output", "call_id": call.id, "output": result}]
        else:
            block = {"type": "tool_result", "tool_use_id": call.id, "content": result, "is_error": failed}
            conversation += [{"role": "assistant", "content": write(api, call)[0]["content"]}]
            conversation += [{"role": "user", "content": [block]}]
    declared = [declare(api, tool) if isinstance(tool, str) else tool for tool in tools]
    body = {"input" if api == "responses" else "messages": conversation, "stream": stream}
    return {"model": route_of(api), **body, **({"tools": declared} if declared else {})}


def declare(api, name, description="", schema=SCHEMA):
    if api == "messages":
        return {"name": name, "description": description, "input_schema": schema}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", **({"function": function} if api == "chat" else function)}


def route_of(api):
    return "claude" if api == "messages" else "gpt"


def with_routes(project, provider: Provider, policy):
    """Writes the policy, in which the agent `bot` has its tool calls judged on the routes `gpt` and `claude`."""
    providers = {api: {"api": api, "base_url": provider.url} for api in ("openai", "anthropic")}
    routes = {"gpt": {"provider": "openai", "model": "m"}, "claude": {"provider": "anthropic", "model": "m"}}
    whole = {
        "agents": {"bot": {"token": "env:BOT_TOKEN", "tool_calls": "judge"}},
        "providers": providers,
        "routes": {name: {**route, "max_output_tokens": 100} for name, route in routes.items()},
        **policy,
        "policy": {"routes": list(routes), **policy.get("policy", {})},
    }
    return project.write(json.dumps(whole, indent=1))


def copies_of_calls(reply):
    """Every copy of a call in a whole reply or a list of events, as its id, its name and its arguments.

    This knows nothing of how the gate reads replies. It searches every value, and joins deltas as clients do.
    """
    found, growing = [], {}

    def walk(value, index):
        if isinstance(value, list):
            for each in value:
                walk(each, index)
        if not isinstance(value, dict):
            return
        index = value.get("output_index", value.get("index", index))
        kind, function = value.get("type"), value.get("function")
        if kind == "tool_use":
            growing[index] = [value["id"], value["name"], value["input"] or ""]
            found.append(growing[index])
        elif kind == "function_call":
            growing[index] = [value["call_id"], value["name"], value["arguments"]]
            found.append(growing[index])
        elif isinstance(function, dict) and function.get("name"):
            growing[index] = [value["id"], function["name"], function["arguments"]]
            found.append(growing[index])
        elif isinstance(function, dict):
            growing[index][2] += function["arguments"]
        elif kind == "input_json_delta":
            growing[index][2] += value["partial_json"]
        elif kind == "response.function_call_arguments.delta":
            growing[index][2] += value["delta"]
        elif kind == "response.function_call_arguments.done":
            found.append([*growing[index][:2], value["arguments"]])
        else:
            for inner in value.values():
                walk(inner, index)

    walk(reply, None)
    return [Asked(name, json.loads(args or "{}") if isinstance(args, str) else args, id) for id, name, args in found]


def released(reply):
    """The calls that a client is given, each once."""
    return list({call.id: call for call in copies_of_calls(reply)}.values())


def report_in(reply):
    """The gate's decisions."""
    for part in reply if isinstance(reply, list) else [reply]:
        for holder in (part, part.get("response", {}), part.get("message", {})):
            if "shutgate" in holder:
                return holder["shutgate"]
    return None
