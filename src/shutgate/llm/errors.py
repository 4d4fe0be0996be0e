"""Error bodies: writing Shutgate's own, and reading those of providers."""

from functools import lru_cache
from typing import Any

import msgspec

from shutgate.llm.hosts import is_azure
from shutgate.policy.values import encode_json

# A shorter key is a placeholder, and hiding it would garble the text. An answer may well mention `ollama`.
_SHORTEST_KEY, _SHORTEST_KEY_IN_ANSWERS = 6, 12
REQUEST_FAULTS = (400, 413, 422)  # the statuses which say that this one request will never be taken
_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}
_NO_CREDIT_CODES = (
    *("insufficient_quota", "credit_balance_exhausted", "billing_error", "enforced_spend_limit_reached"),
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded", "organization_usage_limit_exceeded"),
    *("api_key_spend_limit_exceeded", "billing_hard_limit_reached", "Arrearage"),
    *("contract_spend_limit_reached", "linked_organization_spend_limit_reached"),
)
_DECLINING_CODES = (
    *("overloaded_error", "server_is_overloaded", "rate_limit_error", "rate_limit_exceeded", "slow_down"),
    *(402, 429, 503, 529, *_NO_CREDIT_CODES),
)
# Anthropic gives these as ordinary bad requests, with no code of their own.
_NO_CREDIT_OPENINGS = ("Your credit balance is too low", "You have reached your specified")
# Alibaba gives its limit on tokens a minute OpenAI's code and words for a spent account. Only this link differs.
_ALIBABA_RATE_LIMIT = "error-code#token-limit"


class ProviderError(Exception):
    """A send was made and failed. `body` is the error as an SDK would be given it, without the provider's key."""

    def __init__(self, status: int, code: str, body: Any = None) -> None:
        super().__init__(status, code, body)
        self.status = status
        self.code = code
        self.body = body

    def __str__(self) -> str:
        return f"{self.code}: {message_in(self.body)}"


def error_body(status: int, code: str, message: str, **more: object) -> bytes:
    """One body that both OpenAI's and Anthropic's clients read as their own."""
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    error = {"type": kind, "code": code, "message": message, "param": None, **more}
    return encode_json({"type": "error", "error": error})


def without_key(data: bytes, key: str | None, is_answer: bool = False) -> bytes:
    """Redacts the provider's key from JSON, with or without its slashes escaped."""
    shortest = _SHORTEST_KEY_IN_ANSWERS if is_answer else _SHORTEST_KEY
    if key and len(key) >= shortest:
        for spelling in _spellings(key):
            data = data.replace(spelling, b"[redacted]")
    return data


@lru_cache(maxsize=64)  # Every event of a stream is redacted.
def _spellings(key: str) -> frozenset[bytes]:
    encoded = encode_json(key)[1:-1]
    return frozenset([encoded, encoded.replace(b"/", b"\\/")])


def read(body: bytes) -> Any:
    """The parsed body, or None unless it is JSON."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None


def is_out_of_credit(status: int, body: Any, host: str) -> bool:
    """This goes by the error's codes, since some providers word an ordinary rate limit as a quota."""
    error = _error_in(body)
    if status == 402:
        return _inside(error, "metadata").get("limit_source") != "openrouter_in_flight_budget"
    if status == 429 and (host.endswith(".aliyuncs.com") or _ALIBABA_RATE_LIMIT in str(error.get("message"))):
        return False
    codes = (error.get("code"), error.get("type"), _inside(error, "details").get("error_code"))
    if any(code in _NO_CREDIT_CODES for code in codes):
        return 400 <= status < 500
    return status == 400 and str(error.get("message")).startswith(_NO_CREDIT_OPENINGS)


def is_billed_rejection(body: Any, base_url: str) -> bool:
    """Azure bills a request that its content filter stops, or that is too long for the model, though it answers 400."""
    code = _error_in(body).get("code")
    return code == "content_filter" or (code == "context_length_exceeded" and is_azure(base_url))


def declines_stream(error: Any) -> bool:
    """Whether an error in a stream is one that is free when it comes as an HTTP status: an overload or a limit."""
    return type(error) is dict and any(error.get(name) in _DECLINING_CODES for name in ("type", "code"))


def is_error(body: Any) -> bool:
    """A router that has already sent `200 OK` can report a failure only in the body."""
    return bool(_error_in(body)) and not (body.get("choices") or body.get("output"))


def message_in(body: Any) -> str:
    return str(_error_in(body).get("message") or "The provider did not say why.")


def _error_in(body: Any) -> dict[str, Any]:
    return _inside(body, "error")


def _inside(value: Any, name: str) -> dict[str, Any]:
    inner = value.get(name) if type(value) is dict else None
    return inner if type(inner) is dict else {}
