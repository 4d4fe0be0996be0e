"""Tickets: a call that passes several front doors is counted and approved once, at the first of them."""

import os
from typing import Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shutgate.store import Transaction

# In the order that a call passes them: a model's reply, a coding agent's hook, the agent's own process, the MCP relay.
FrontDoor = Literal["reply", "hook", "library", "relay"]
_DOORS = get_args(FrontDoor)
TTL_SECONDS = 300

Approvers = tuple[frozenset[str] | None, int]  # a grant's `approvers` and `approvals`


class TicketApproval(Struct, frozen=True):
    """A person approved the call, or the client was to ask its user."""

    id: str | None
    labels: frozenset[str]  # the run's labels at that time
    effects: bytes  # a digest of what the approver was shown of the call's effects, beyond its arguments
    approvers: frozenset[Approvers]  # of each grant that it satisfied
    only_in_run: str | None  # set if the client was to ask: its user may have said no, which only that client heeds


class Ticket(Struct, frozen=True):
    """What was done for a call at the first front door that allowed it."""

    call_key: bytes
    id: bytes
    counters: frozenset[bytes]  # those that have counted it
    approval: TicketApproval | None
    labels_taken: frozenset[tuple[bytes, str]]  # those that the call itself brought, each with the key of its run
    door: FrontDoor = "reply"  # the last one that the call has passed


def new_id() -> bytes:
    return os.urandom(8)


def leave(tx: Transaction, ticket: Ticket, door: FrontDoor, earlier: Ticket | None) -> Ticket:
    """Stores the ticket and returns it. One call has one ticket, so an `earlier` one is merged into it."""
    ticket = replace(ticket, door=door)
    if earlier:
        ticket = replace(
            ticket,
            id=earlier.id,
            counters=ticket.counters | earlier.counters,
            labels_taken=ticket.labels_taken | earlier.labels_taken,
        )
    body = msgspec.json.encode(ticket).decode()
    row = (ticket.call_key, ticket.id, _DOORS.index(door), tx.now + TTL_SECONDS, body)
    update = "ON CONFLICT (call_key, id) DO UPDATE SET body = excluded.body"
    tx.insert("tickets", [row], update)
    return ticket


def find(tx: Transaction, call_key: bytes, door: FrontDoor) -> Ticket | None:
    """The oldest ticket for this call that has not yet been used at this front door or a later one."""
    sql = "SELECT body FROM tickets WHERE call_key = ? AND door < ? AND expires > ? ORDER BY expires LIMIT 1"
    params = (call_key, _DOORS.index(door), tx.now)
    if not tx.rows(sql, params):  # most calls have none, and need not wait for another that is alike
        return None
    tx.lock(call_key)
    rows = tx.rows(sql, params)
    return msgspec.json.decode(rows[0][0], type=Ticket) if rows else None


def use(tx: Transaction, ticket: Ticket, door: FrontDoor) -> None:
    sql = "UPDATE tickets SET door = ? WHERE call_key = ? AND id = ?"
    tx.execute_many(sql, [(_DOORS.index(door), ticket.call_key, ticket.id)])


def withdraw(tx: Transaction, ticket: Ticket) -> None:
    """Removes the ticket of a call that has ended, so that it cannot pay for another."""
    tx.lock(ticket.call_key)
    tx.execute_many("DELETE FROM tickets WHERE call_key = ? AND id = ?", [(ticket.call_key, ticket.id)])


def withdraw_if_unused(tx: Transaction, ticket: Ticket) -> bool:
    """Removes the ticket and returns True, unless a later front door may have let a call through on it."""
    tx.lock(ticket.call_key)
    sql = "DELETE FROM tickets WHERE call_key = ? AND id = ? AND door = ?"
    return bool(tx.execute(sql, (ticket.call_key, ticket.id, _DOORS.index(ticket.door))))


def forget_ended(tx: Transaction, now: float) -> None:
    tx.execute("DELETE FROM tickets WHERE expires < ?", (now,))
