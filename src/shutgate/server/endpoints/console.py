"""The console, for operators."""

import asyncio

from shutgate.console.app import PATHS, Console
from shutgate.console.sessions import one_time_link
from shutgate.gate.decision_point import DecisionPoint
from shutgate.server.config import GatewayConfig
from shutgate.server.endpoint import Endpoint, Worker
from shutgate.server.http.asgi import answer_with
from shutgate.server.request import Request

_MAX_FORM_BYTES = 16 * 1024
# Estimates of the work that anyone can cause before the console knows who they are.
_PAGE_WORK_SECONDS = 0.0005
_FORM_WORK_SECONDS_PER_BYTE = 2e-7


class ConsoleEndpoint(Endpoint):
    paths = PATHS

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._console = Console(worker.decision_point, worker.summaries.sign_in_failed)
        self._pacer = worker.quotas.new_pacer()

    @classmethod
    def greeting(cls, config: GatewayConfig, decision_point: DecisionPoint) -> dict[str, str]:
        has_operators = decision_point.current_policy().policy.rules.operators is not None
        return {"console": f"{config.url}/" if has_operators else one_time_link(decision_point.store, config.url)}

    async def answer(self, request: Request) -> None:
        form = await request.body(_MAX_FORM_BYTES)
        form_bytes = len(form) + len(request.exchange.query)
        await self._pacer.take_turn(_PAGE_WORK_SECONDS + form_bytes * _FORM_WORK_SECONDS_PER_BYTE)
        await answer_with(self._console, request.exchange, form)

    async def close(self) -> None:
        await asyncio.to_thread(self._console.close)
