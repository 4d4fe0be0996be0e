"""Delivers the outbox at least once, on a thread for each webhook, so that a slow receiver holds up no other."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from shutgate.alerts import outbox
from shutgate.alerts.alerter import warn
from shutgate.alerts.outbox import QueuedAlert
from shutgate.policy.model import Webhook
from shutgate.store import Store, StoreError

_FLUSH_SECONDS = 1.0
_CLAIM_SECONDS = 35.0  # longer than a request may take. After it, another process takes over from one that has died.
_MAX_PAUSE_SECONDS = 60
_MAX_LONG_PAUSE_SECONDS = 3600  # after a refusal, or when the receiver names the pause


class WebhookSender:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads: dict[str, threading.Thread] = {}
        self._unanswered: dict[str, QueuedAlert] = {}  # by webhook

    def dispatch(self, webhooks: Iterable[Webhook]) -> None:
        """Starts sending whatever is due, and does not wait for it."""
        for webhook in webhooks:
            name = webhook.url.reference
            sending = name in self._threads and self._threads[name].is_alive()
            if not sending and outbox.next_due(self._store, name):
                thread = threading.Thread(target=self._send_all, args=(webhook,), name="shutgate-webhook", daemon=True)
                thread.start()
                self._threads[name] = thread

    def flush(self, webhooks: Iterable[Webhook]) -> None:
        """Makes a last, short try before the process ends. What does not get through stays in the outbox."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        for _ in range(2):  # a thread that was already running may have missed the newest alert
            with suppress(StoreError, RuntimeError):  # some Pythons start no thread while they exit
                self.dispatch(webhooks)
            for thread in list(self._threads.values()):
                if thread is not threading.current_thread():
                    thread.join(max(0.0, deadline - time.monotonic()))
        # Otherwise short-lived processes would each send a slow receiver the same alert, and never a later one.
        for alert in list(self._unanswered.values()):
            pause_seconds = max(_CLAIM_SECONDS, _pause_seconds(alert, _MAX_LONG_PAUSE_SECONDS))
            problem = "the process ended before the receiver answered"
            with suppress(StoreError):
                outbox.put_off(self._store, alert, pause_seconds, problem, set_aside=True)

    def _send_all(self, webhook: Webhook) -> None:
        with suppress(StoreError):
            while self._send_next(webhook):
                pass

    def _send_next(self, webhook: Webhook) -> bool:
        """Returns whether it made an attempt."""
        from shutgate.alerts.webhooks import Undelivered, credentials, post  # which are slow to load

        name = webhook.url.reference
        alert = outbox.next_due(self._store, name)
        if alert is None:
            return False
        try:
            url, key = credentials(webhook)
        except Undelivered as error:
            # The alert is not claimed, since another process may have the secret that this one lacks.
            outbox.note_problem(self._store, alert, str(error))
            return False
        if not outbox.claim(self._store, alert, _CLAIM_SECONDS):
            return False
        self._unanswered[name] = alert
        try:
            post(url, key, alert.id, alert.body)
        except Undelivered as error:
            self._retry_or_drop(name, alert, str(error), error.status, error.retry_after_seconds)
        else:
            outbox.remove(self._store, alert)
        finally:
            del self._unanswered[name]
        return True

    def _retry_or_drop(
        self, name: str, alert: QueuedAlert, problem: str, status: int | None, retry_after_seconds: float
    ) -> None:
        if status == 410:
            outbox.remove(self._store, alert)
            warn(f"An alert has not reached {name}, and will not be sent again: {problem}.")
            return
        # The receiver works, and will not take this one alert.
        refused = status is not None and 400 <= status < 500 and status not in (408, 429)
        pause_seconds = _pause_seconds(alert, _MAX_LONG_PAUSE_SECONDS if refused else _MAX_PAUSE_SECONDS)
        pause_seconds = max(pause_seconds, min(retry_after_seconds, _MAX_LONG_PAUSE_SECONDS))
        outbox.put_off(self._store, alert, pause_seconds, problem, set_aside=refused)
        if alert.attempts == 0:
            warn(f"An alert has not reached {name}, and will be sent again: {problem}.")


def _pause_seconds(alert: QueuedAlert, longest: float) -> float:
    return min(2.0 ** min(alert.attempts, 20), longest)
