"""Notices when one agent is denied unusually often, counting across processes. One spike is one alert."""

import os
from collections import Counter, deque
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from shutgate.alerts.alerter import Alerter
from shutgate.caches import remember
from shutgate.store import Store, Transaction
from shutgate.store.confirmed_time import NEAR_SECONDS
from shutgate.text import format_duration

Denial = tuple[float, str, str]  # time, tool or route, reason
_decode = msgspec.json.Decoder(list[Denial]).decode
_MAX_AGENTS = 10_000
_SELECT_SPIKES = "SELECT id, agent, policy, alerted, since, until FROM spike_periods"


class Spike(Struct, frozen=True):
    """A spike's denials are all those of its agent from `since`, and before `until`."""

    id: str
    agent: str  # empty for the callers whom the policy did not list
    policy: str | None
    alerted: float
    since: float
    until: float


class _AgentDenials:
    def __init__(self) -> None:
        self.unshared: deque[Denial] = deque(maxlen=1000)  # those that are not yet in the store
        self.shared_at = self.share_next_at = 0.0


class Spikes:
    """Counts denials in the store, where every process sees them.

    Until there is a spike, each denial is stored at once. During one they are stored now and then, only to tell
    whether it is still going on, so that a flood of denials costs no more than other calls.
    """

    def __init__(self) -> None:
        self._agents: dict[str, _AgentDenials] = {}

    def count(self, tx: Transaction, alerter: Alerter, agent: str, name: str, reason: str) -> None:
        """Counts a denial, in the transaction that records it. `agent` is empty for callers who are not listed."""
        recent = self._agents.get(agent) or remember(self._agents, agent, _AgentDenials(), _MAX_AGENTS)
        if recent.shared_at - NEAR_SECONDS <= tx.now < recent.share_next_at:
            recent.unshared.append((tx.now, name, reason))
            return
        rule = alerter.settings.deny_spike
        tx.lock(b"spike " + agent.encode())
        rows = tx.rows("SELECT recent, active_until FROM spikes WHERE agent = ?", (agent,))
        shared, active_until = (_decode(rows[0][0]), rows[0][1]) if rows else ([], 0.0)
        # Whatever is dated well after now was written by a clock that was ahead, and is left out.
        latest = tx.now + NEAR_SECONDS
        if active_until > latest + rule.within:
            active_until = 0.0
        known = [*shared, *recent.unshared.copy(), (tx.now, name, reason)]
        denials = sorted(denial for denial in known if tx.now - rule.within < denial[0] <= latest)[-rule.denials :]
        if len(denials) == rule.denials:
            if tx.now >= active_until:
                _begin_spike(tx, alerter, agent, denials)
            else:
                extend = "UPDATE spike_periods SET until = ? WHERE agent = ? AND until = ?"
                tx.execute_many(extend, [(tx.now + rule.within, agent, active_until)])
            active_until = tx.now + rule.within
        update = "ON CONFLICT (agent) DO UPDATE SET recent = excluded.recent, active_until = excluded.active_until"
        row = (agent, msgspec.json.encode(denials).decode(), active_until)
        tx.insert("spikes", [row], update)

        def shared_now() -> None:
            recent.unshared.clear()
            recent.shared_at = tx.now
            recent.share_next_at = min(active_until, tx.now + rule.within / 10)

        tx.afterwards.append(shared_now)


def get_spike(store: Store, spike_id: str) -> Spike | None:
    rows = store.read(f"{_SELECT_SPIKES} WHERE id = ?", (spike_id,)) if spike_id.isprintable() else []
    return Spike(*rows[0]) if rows else None


def spikes_since(store: Store, since: float) -> list[Spike]:
    """Returns the spikes whose alerts were raised from that time on, oldest first."""
    return [Spike(*row) for row in store.read(f"{_SELECT_SPIKES} WHERE alerted >= ? ORDER BY alerted", (since,))]


def _begin_spike(tx: Transaction, alerter: Alerter, agent: str, denials: list[Denial]) -> None:
    spike_id, until = f"sp_{os.urandom(6).hex()}", tx.now + alerter.settings.deny_spike.within
    row = (spike_id, agent, alerter.policy_version.policy, tx.now, denials[0][0], until)
    tx.insert("spike_periods", [row])
    tools, reasons = _top(name for _, name, _ in denials), _top(reason for _, _, reason in denials)
    who = f"`{agent}`" if agent else "An unnamed or unlisted agent"
    within = format_duration(alerter.settings.deny_spike.within)
    message = f"{who} was denied {len(denials)} times within {within}: {_describe(tools)}; for {_describe(reasons)}."
    fields = {"spike_id": spike_id, "agent": agent or None, "tools": tools, "reasons": reasons}
    alerter.emit(tx, "deny_spike", message, f"/log?spike={spike_id}", **fields)


def _top(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common(3))


def _describe(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.items())
