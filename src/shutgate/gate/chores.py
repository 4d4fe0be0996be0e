"""What a gate does between calls, on a thread of its own. No guarantee depends on it running on time."""

import os
import threading
import time
import weakref
from collections.abc import Callable

import msgspec

from shutgate import approvals, blocks
from shutgate.alerts import warn
from shutgate.alerts.courier import Courier
from shutgate.audit import index
from shutgate.gate import resumptions
from shutgate.gate.edition import Edition
from shutgate.gate.watch import Watch
from shutgate.limits import counters
from shutgate.store import Store, StoreError, Transaction, facts

_TICK_SECONDS = 0.2
_INDEX_SPANS_AT_ONCE = 16


class Chores:
    def __init__(self, watch: Watch, store: Store) -> None:
        self._watch = watch
        self._store = store
        self._courier = Courier(store)
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        self._listed_blocks: list[str] | None = None
        self._duties: list[tuple[float, Callable[[Edition], object]]] = [
            (0.0, self._announce),
            (0.0, lambda edition: self._courier.dispatch(edition.alarm.settings.webhooks)),
            (0.0, lambda _: index.extend(store, _INDEX_SPANS_AT_ONCE)),
            (1.0, self._tell_of_listed_blocks),
            (1.0, self._end_expired),
            (1.0, self._tend_ledger),
            (60.0, self._clean_up),
        ]
        self._tell_of_listed_blocks(watch.edition)
        self._tend_ledger(watch.edition, summing=False)  # or a restart is refused over what its crash left held
        _running.add(self)
        self.start()

    def start(self) -> None:
        with self._watch.lock:
            if self._thread is None and not self._stopped.is_set():
                self._thread = threading.Thread(target=self._work, name="shutgate-chores", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if threading.current_thread().name.startswith("shutgate-"):
            return  # the collector has found the gate unused while this thread may hold the store
        if self._thread:
            self._thread.join()
        self._courier.flush(self._watch.edition.alarm.settings.webhooks)
        self._store.close()

    def _work(self) -> None:
        due = [0.0] * len(self._duties)
        while not self._stopped.wait(_TICK_SECONDS):
            self._watch.poll()
            for number, (every_seconds, duty) in enumerate(self._duties):
                if time.monotonic() < due[number] or self._stopped.is_set():
                    continue
                due[number] = time.monotonic() + every_seconds
                try:
                    duty(self._watch.edition)
                except StoreError:
                    break  # calls report the outage, and the duty comes round again
                except Exception as error:  # one duty must not end the others
                    warn(f"Upkeep of the store failed ({type(error).__name__}).")
        self._thread = None

    def _tend_ledger(self, edition: Edition, summing: bool = True) -> None:
        if edition.policy.rules.providers:  # a gate for tools alone never loads the ledger
            from shutgate.gate.holds import sweep
            from shutgate.ledger import traffic

            sweep(self._store, edition.alarm)
            if summing:
                traffic.extend(self._store)

    def _announce(self, edition: Edition) -> None:
        if not edition.announced:
            self._store.write(edition.announce)

    def _tell_of_listed_blocks(self, edition: Edition) -> None:
        """Alerts when an entry of `incident_blocklist` comes or goes. Those of a store's first policy are no news."""
        patterns = sorted({block.pattern for block in edition.policy.rules.blocks_in_force(self._store.now())})
        if edition.invalid or patterns == self._listed_blocks:
            return

        def tell(tx: Transaction) -> None:
            before = facts.swap(tx, f"blocklist {edition.policy.source.path}", msgspec.json.encode(patterns).decode())
            for pattern in sorted(set(msgspec.json.decode(before)) ^ set(patterns)) if before else ():
                kind, verb = ("block_set", "now blocks") if pattern in patterns else ("block_ended", "no longer blocks")
                message = f"The policy's `incident_blocklist` {verb} `{pattern}`."
                edition.alarm.sound(tx, kind, message, "/incident", target="tool", pattern=pattern)

        self._store.write(tell)
        self._listed_blocks = patterns

    def _end_expired(self, edition: Edition) -> None:
        if blocks.any_expired(self._store):
            self._store.write(lambda tx: blocks.end_expired(tx, edition.alarm))
        approvals.erase_expired(self._store)

    def _clean_up(self, edition: Edition) -> None:
        def sweep(tx: Transaction) -> None:
            approvals.forget_ended(tx)
            resumptions.forget_ended(tx)

        self._store.write(sweep)
        if not edition.invalid:
            counters.clean_up(self._store, edition.policy)
            self._courier.forget_others(edition.alarm.settings.webhooks)

    def _after_fork(self) -> None:
        """Threads do not cross a fork, and their locks may have been held. The child's first call starts anew."""
        stopped = self._stopped.is_set()
        self._thread, self._stopped, self._courier = None, threading.Event(), Courier(self._store)
        self._watch.lock, self._watch.trusted_until = threading.Lock(), 0.0
        if stopped:
            self._stopped.set()


_running: "weakref.WeakSet[Chores]" = weakref.WeakSet()


def _after_fork() -> None:
    for chores in _running:
        chores._after_fork()


os.register_at_fork(after_in_child=_after_fork)
