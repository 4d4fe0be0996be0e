"""A stored record as it is read back. Whoever can write the store can put anything in one."""

from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from shutgate.audit.records import Logged

_ALWAYS = ("seq", "time", "event", "run_id", "agent", "tenant", "tool", "outcome", "reason", "policy", "commit")
_BLANK: Logged = dict.fromkeys(_ALWAYS)
_UNREADABLE: Logged = {
    **_BLANK,
    "event": "unreadable",
    "detail": "This record has been damaged; run `shutgate verify`.",
}


class _Shape(Struct, gc=False):
    """The types that readers of the log rely on."""

    time: Annotated[str, Meta(pattern="^[1-8]")]  # a year that is on the calendar in every zone
    event: str
    policy: str | None
    commit: str | None
    run_id: str | None
    agent: str | None
    tenant: str | None
    tool: str | None
    outcome: str | None
    reason: str | None
    user: str | None = None
    route: str | None = None
    rule: str | None = None
    detail: str | None = None
    status: str | None = None
    args: dict[str, Any] | None = None
    call: int | None = None
    kind: str = ""  # of an alert
    records: int = 0  # of a verification
    faults: tuple[str, ...] = ()


def _fraction(digits: str) -> float | Decimal:
    return Decimal(digits) if len(digits) > 15 and repr(float(digits)) != digits else float(digits)


_decode = msgspec.json.Decoder(dict[str, Any], float_hook=_fraction).decode


def read(seq: int, body: str, digest: bytes) -> Logged:
    try:
        logged = _BLANK | _decode(body)
        logged.update(logged.pop("data", ()))
        msgspec.convert(logged, _Shape)
    except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.MsgspecError):
        logged = _UNREADABLE.copy()
    logged["seq"], logged["hash"] = seq, digest.hex() if isinstance(digest, bytes) else str(digest)
    return logged
