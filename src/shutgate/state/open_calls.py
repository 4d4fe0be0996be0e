"""Tool calls that have been allowed and have not ended, and the recording of how they end."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from shutgate.audit.records import RecordHeader, append
from shutgate.policy.conditions.base import ValueSource
from shutgate.state import approvals, seen_values, tickets
from shutgate.state.limits.check import Reserved, give_back, leave_marks
from shutgate.state.seen_values import Digest, ResultValue, ValueDigester
from shutgate.state.tickets import Ticket
from shutgate.store import Transaction

NOT_STARTED = "NotStarted"
_KEPT_SECONDS = 86400


class OpenCall(Struct, frozen=True):
    """Everything that is needed to record a call's result. It can be stored, so any process can do that."""

    header: RecordHeader
    name: str  # the tool, as the log has it
    seq: int  # that of the call's decision
    marks: Sequence[bytes] = ()
    reserved: Sequence[Reserved] = ()
    approval_id: str | None = None  # the approval that the call used up
    ticket: Ticket | None = None  # the one that it left
    result_sources: frozenset[ValueSource] = frozenset()  # the fields of its result that `seen_in` names
    label_keys: Sequence[bytes] = ()


class CallResult(Struct, frozen=True):
    """How a call ended."""

    ok: bool | None  # None: nobody knows, as after a cancellation. That is an error which gives nothing back.
    error: str | None = None  # a type's name or a code, never a message
    value: object = None  # what it returned, for `seen_in`. It is never stored.
    unconfirmed: bool = False  # it ran, and nothing says whether it succeeded, so it does not satisfy `after`


class ResultDigests(Struct, frozen=True):
    """The values of a result that `seen_in` may find later."""

    run_key: bytes
    values: dict[ValueSource, list[ResultValue]]


def digest_result(call: OpenCall, result: CallResult, digest: Digest) -> ResultDigests | None:
    """This may be slow, so it is done outside the transaction. Only a success vouches for anything."""
    if not (result.ok and call.result_sources):
        return None
    digester = ValueDigester(digest, call.header)
    try:
        values = {source: digester.result(result.value, source) for source in call.result_sources}
    except Exception:  # the tool's own classes run here, and a result that is lost can only deny
        return None
    return ResultDigests(digest(call.header.run_bytes()), values)


def record_result(tx: Transaction, call: OpenCall, result: CallResult, digests: ResultDigests | None) -> None:
    _append_result(tx, call, result)
    apply_result(tx, call, result, digests)


def apply_result(tx: Transaction, call: OpenCall, result: CallResult, digests: ResultDigests | None = None) -> None:
    """A success satisfies `after`, and a failure gives back what `release_on_error` covers."""
    if digests:
        for source, values in digests.values.items():
            seen_values.store_result(tx, digests.run_key, call.label_keys, source, values)
    if call.ticket:
        tickets.withdraw(tx, call.ticket)
    if result.ok and not result.unconfirmed:
        leave_marks(tx, call.marks)
    elif result.ok is False:
        give_back(tx, [each for each in call.reserved if each.release_on_error])


def record_not_started(tx: Transaction, call: OpenCall) -> None:
    """For a call whose tool is known never to have started. Its limits and its approval are given back.

    They are not if a call that is just like it has used its ticket meanwhile, and so has run on them.
    """
    _append_result(tx, call, CallResult(False, NOT_STARTED))
    if call.ticket and not tickets.withdraw_if_unused(tx, call.ticket):
        return
    give_back(tx, call.reserved)
    if call.approval_id:
        approvals.give_back(tx, call.approval_id)


def keep(tx: Transaction, key: bytes, call: OpenCall) -> None:
    """Stores a call under a digest of its id, for `take`. A result that comes after a day is not recorded."""
    update = "ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, body = excluded.body"
    row = (key, tx.now + _KEPT_SECONDS, msgspec.json.encode(call).decode())
    tx.insert_at_commit("open_calls", row, update)


def take(tx: Transaction, key: bytes) -> OpenCall | None:
    """Removes a stored call and returns it, so that its result is recorded once."""
    tx.lock(key)
    rows = tx.rows("SELECT body FROM open_calls WHERE key = ? AND expires > ?", (key, tx.now))
    if not rows:
        return None
    tx.execute_many("DELETE FROM open_calls WHERE key = ?", [(key,)])
    return msgspec.json.decode(rows[0][0], type=OpenCall)


def forget_ended(tx: Transaction, passed: float) -> None:
    tx.execute("DELETE FROM open_calls WHERE expires < ?", (passed,))


def _append_result(tx: Transaction, call: OpenCall, result: CallResult) -> None:
    record = call.header.record("result", tool=call.name, call=call.seq, status="ok" if result.ok else "error")
    if result.error:
        record.data = {"error": result.error}
    elif result.unconfirmed:
        record.data = {"unconfirmed": True}
    append(tx, record)
