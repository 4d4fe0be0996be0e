"""JSON-RPC as MCP uses it. What a client sends is parsed strictly and written anew, so that the server can only
receive what was judged. What a server answers is passed on as the bytes it sent."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from shutgate.policy.decision import Decision
from shutgate.policy.values import Json, encode_json, json_fault, parse_json

MAX_CLIENT_BYTES = 32 * 2**20
MAX_SERVER_BYTES = 128 * 2**20

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32700, -32600, -32601, -32602, -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022
REFUSED = 403  # outside the range that JSON-RPC and MCP keep for themselves

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSION = "2026-07-28"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
DECISION_KEY = "shutgate/decision"
OWN_INFO = {"name": "shutgate", "version": "1"}
ILL_FORMED = "The server's reply is not well-formed JSON-RPC."

# Every escape of a JSON string, so that none is entered halfway. The group is half of a surrogate pair, on its own.
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)

Id = int | str
Params = dict[str, Json]


class Message(Struct, kw_only=True, gc=False):
    """A request, a notification (no `id`) or a reply (no `method`)."""

    id: Id | UnsetType | None = UNSET
    method: str | UnsetType = UNSET
    params: Params | UnsetType | None = UNSET
    result: Raw = Raw()
    error: Params | UnsetType | None = UNSET

    @property
    def fields(self) -> Params:
        """The message's params, or an empty mapping if it has none."""
        return self.params or {}

    @property
    def meta(self) -> Params:
        meta = self.params.get("_meta") if self.params else None
        return meta if type(meta) is dict else {}

    @property
    def is_stateless(self) -> bool:
        """Whether the message is in the protocol that has no handshake (2026-07-28 and later)."""
        return VERSION_KEY in self.meta

    def encode(self) -> bytes:
        """The message as one line of JSON, with no line end."""
        if not self.result:
            return encode_json(_OutgoingMessage("2.0", self.id, self.method, self.params, self.error))
        return (
            encode_json(_OutgoingMessage("2.0", self.id, result=self.result)).replace(b"\n", b" ").replace(b"\r", b" ")
        )


class _OutgoingMessage(Struct, gc=False):
    jsonrpc: str
    id: object
    method: object = UNSET
    params: object = UNSET
    error: object = UNSET
    result: object = UNSET


Send = Callable[[Message], None]


class InvalidMessage(ValueError):
    """A client's message cannot be judged. The text names the cause, and quotes nothing of the message."""

    def __init__(self, problem: str, code: int = INVALID_REQUEST, id: Id | None = None) -> None:
        super().__init__(problem)
        self.code, self.id = code, id


class UpstreamError(Exception):
    """The server cannot be reached, has died, is silent or makes no sense. The text may be shown to the client."""


class _IdOnly(Struct):
    id: Id | None = None


def from_client(data: bytes) -> Message:
    """Parses a client's message, or raises InvalidMessage."""
    try:
        fields = parse_json(data)
    except ValueError as error:
        raise not_json(data, json_fault(error)) from None
    return client_message(fields)


def not_json(data: bytes, fault: str) -> InvalidMessage:
    request_id = None
    with suppress(ValueError, RecursionError, msgspec.MsgspecError):
        request_id = msgspec.json.decode(data, type=_IdOnly).id  # so that the client is not left waiting
    return InvalidMessage(f"The message is not strict JSON: {fault}.", PARSE_ERROR, request_id)


def client_message(fields: Json) -> Message:
    """Reads a client's message from its parsed JSON, or raises InvalidMessage."""
    if type(fields) is not dict:
        raise InvalidMessage("A message must be one JSON object; batches are not accepted.")
    request_id, method, params = fields.get("id", UNSET), fields.get("method", UNSET), fields.get("params", UNSET)
    if request_id is not UNSET and type(request_id) not in (int, str):
        raise InvalidMessage("A message's id must be a string or a whole number.")
    if fields.get("jsonrpc") == "2.0":
        if type(method) is str and (params is UNSET or params is None or type(params) is dict):
            return Message(id=request_id, method=method, params=UNSET if params is None else params)
        if method is UNSET and request_id is not UNSET and type(fields.get("error")) is dict:
            return Message(id=request_id, error=fields["error"])
        if method is UNSET and request_id is not UNSET and "result" in fields:
            return result_reply(request_id, fields["result"])
    problem = 'A message needs `"jsonrpc": "2.0"`, and a `method` whose `params` are an object, or a `result`.'
    raise InvalidMessage(problem, id=None if request_id is UNSET else request_id)


_decode = msgspec.json.Decoder(Message).decode
_decode_result = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode


def from_server(data: bytes) -> Message | None:
    """Parses a server's message, or returns None for other text. An ill-formed reply keeps only its id."""
    if message := _decode_strictly(data):
        return message
    # JavaScript writes half a pair when it cuts a string short, and that should not cost a call its result.
    text = _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], data.decode(errors="replace"))
    if message := _decode_strictly(text):
        return message
    with suppress(ValueError, RecursionError):
        fields = json.loads(text)
        if type(fields) is dict and "jsonrpc" in fields and "method" not in fields and type(fields.get("id")) is int:
            return Message(id=fields["id"])
    return None


def _decode_strictly(data: bytes | str) -> Message | None:
    try:
        message = _decode(data)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None
    return message if message.method or (message.id is not UNSET and (message.result or message.error)) else None


def result_of(reply: Message) -> Params:
    """The reply's result with exact numbers, or an empty mapping for an error. Raises UpstreamError."""
    try:
        return _decode_result(str(reply.result, errors="replace")) if reply.result else {}
    except (ValueError, ArithmeticError, RecursionError, msgspec.MsgspecError):
        raise UpstreamError(ILL_FORMED) from None


def without_null_id(reply: Message) -> Message:
    """JSON-RPC gives an error a null id if the request's is unknown. The stateless protocol leaves the id out."""
    return Message(error=reply.error) if reply.id is None else reply


def result_reply(request_id: Id | UnsetType | None, result: Json) -> Message:
    return Message(id=request_id, result=Raw(encode_json(result)))


def error_reply(request_id: Id | UnsetType | None, code: int, text: str, decision: Decision | None = None) -> Message:
    data = {} if decision is None else {"data": {DECISION_KEY: decision}}
    return Message(id=None if request_id is UNSET else request_id, error={"code": code, "message": text, **data})


def notification(method: str, params: Params | UnsetType = UNSET) -> Message:
    return Message(method=method, params=params)


def tool_error(request: Message, text: str, decision: Decision | None = None) -> Message:
    """Clients show a result to the model, and often hide a JSON-RPC error. It has no `structuredContent`, which
    they would check against the tool's output schema."""
    result: Params = {"content": [{"type": "text", "text": text}], "isError": True}
    if decision is not None:
        result["_meta"] = {DECISION_KEY: decision}
    return result_reply(request.id, {**result, "resultType": "complete"} if request.is_stateless else result)


def refusal(request: Message, decision: Decision, code: int = REFUSED) -> Message:
    outcome = "Approval required" if decision.outcome == "approval_required" else "Denied"
    text = f"{outcome} by Shutgate ({decision.reason}): {decision.detail}"
    if request.method == "tools/call" and code == REFUSED:
        return tool_error(request, text, decision)
    return error_reply(request.id, code, text, decision)
