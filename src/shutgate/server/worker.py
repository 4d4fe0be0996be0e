"""One process of the gateway, with its own decision point, endpoints and event loop on the socket that all share."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence

import uvloop

from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.recording import DecisionEvent
from shutgate.server.app import App, warn_of
from shutgate.server.config import GatewayConfig
from shutgate.server.endpoint import Endpoint, Worker
from shutgate.server.http.server import HttpServer
from shutgate.server.quotas import Quotas, count_refusal
from shutgate.server.sign_in import SignIn
from shutgate.server.summaries import RefusalSummaries

UPKEEP_SECONDS = 1.0
# While a thread works on a large call, the event loop waits this long for the interpreter after each system call.
_THREAD_SWITCH_SECONDS = 0.0005


def run_worker(
    config: GatewayConfig,
    number: int,
    endpoint_types: Sequence[type[Endpoint]],
    listeners: list[socket.socket],
    supervisor: socket.socket,
) -> None:
    """Tells the supervisor when it is ready, and serves until SIGTERM or until the supervisor's socket closes."""
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    decision_point = DecisionPoint(config.policy_path, config.store)
    try:
        uvloop.run(_serve(config, number, decision_point, endpoint_types, listeners, supervisor))
    finally:
        decision_point.close()


async def _serve(
    config: GatewayConfig,
    number: int,
    decision_point: DecisionPoint,
    endpoint_types: Sequence[type[Endpoint]],
    listeners: list[socket.socket],
    supervisor: socket.socket,
) -> None:
    metrics = config.metrics.of_worker(number)

    def count(event: DecisionEvent) -> None:
        if event.decision.outcome != "allow":
            count_refusal()
        metrics.decided(event.decision, max(0.0, decision_point.store.now() - event.started))

    decision_point.observers.append(count)
    quotas = Quotas(config.request_memory_bytes)
    summaries = RefusalSummaries(decision_point, metrics)
    worker = Worker(config, number, decision_point, SignIn(decision_point, quotas, summaries), quotas, summaries)
    endpoints = [endpoint_type(worker) for endpoint_type in endpoint_types]
    server = HttpServer(App(worker, endpoints).answer)
    jobs = [server.check_deadlines, worker.sign_in.warn_of_bad_tokens, summaries.record_due]
    jobs += [endpoint.maintain for endpoint in endpoints]
    upkeep = [asyncio.create_task(_repeat(job)) for job in jobs]
    gc.freeze()  # The collector need not walk the imported modules again and again.
    gc.set_threshold(20_000)  # By default, the calls in flight would set off a collection every few requests.

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stopping.set)
    loop.add_reader(supervisor, stopping.set)
    await server.listen(listeners)
    os.write(supervisor.fileno(), b"+")
    await stopping.wait()
    loop.remove_reader(supervisor)

    for endpoint in endpoints:
        endpoint.drain()
    await server.stop(config.drain_seconds)
    for task in upkeep:
        task.cancel()
    await asyncio.gather(summaries.record_all(), *(endpoint.close() for endpoint in endpoints))


async def _repeat(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(UPKEEP_SECONDS)
        try:
            await job()
        except Exception as error:  # The job is tried again in the next round.
            warn_of(error, "Upkeep failed")
