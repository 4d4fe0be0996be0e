"""Each agent's share of one worker: its memory, its turns on the event loop and its rate of refused calls."""

import asyncio
import math
import time
from collections import defaultdict, deque
from contextvars import ContextVar

from shutgate.caches import remember

AGENT_MEMORY_SHARE = 0.75
ASSURED_BYTES = 8 * 2**20  # An agent may hold this much even when other agents have filled the worker's memory.

# Each pair is a burst and a rate per second. One tenant alone can never use up the allowance of its whole agent.
TENANT_REFUSALS = (1000, 50)
AGENT_REFUSALS = (4000, 200)
_MAX_TENANTS = 4096

_TURN_SECONDS = 0.005  # The work that a caller may start before it has to let the others run.
_LOOP_SHARE = 0.5
_LONG_PAUSE_SECONDS = 0.02
_RECENT_SECONDS = 1.0


class Throttled(Exception):
    """The request is over a quota. It is answered 429, and is summed with its like instead of being recorded."""

    def __init__(self, code: str, message: str, retry_seconds: float) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry_seconds = math.ceil(retry_seconds)


class TokenBucket:
    """An allowance that refills at a steady rate. It can be overdrawn, since some costs are known only afterwards."""

    def __init__(self, capacity: float, per_second: float) -> None:
        self._capacity = capacity
        self._per_second = per_second
        self.fill()

    def fill(self) -> None:
        self._level = self._capacity
        self._updated = time.monotonic()

    def take(self, amount: float) -> None:
        self._refill()
        self._level -= amount

    def overdrawn_seconds(self) -> float:
        """How long it will take to pay back what has been overdrawn."""
        if self._level >= 0:
            return 0.0
        self._refill()
        return max(0.0, -self._level / self._per_second)

    def _refill(self) -> None:
        now = time.monotonic()
        self._level = min(self._capacity, self._level + (now - self._updated) * self._per_second)
        self._updated = now


class Pacer:
    """Spaces out one caller's work, so that the event loop gets to the other callers in between."""

    def __init__(self, everyone: list["Pacer"]) -> None:
        self._everyone = everyone
        self._waiting: deque[tuple[asyncio.Future[None], float]] = deque()
        self._work = TokenBucket(_TURN_SECONDS, _LOOP_SHARE)
        self._last_turn = -math.inf
        everyone.append(self)

    async def take_turn(self, work_seconds: float, goes_first: bool = False) -> None:
        """Returns when the caller may start work that is estimated to take this long."""
        if not self._waiting and not self._work.overdrawn_seconds():
            self._start(work_seconds)
            return
        if not self._waiting:
            self._schedule_next_turn()
        turn = asyncio.get_running_loop().create_future()
        if goes_first:
            self._waiting.appendleft((turn, work_seconds))
        else:
            self._waiting.append((turn, work_seconds))
        await turn

    def _start(self, work_seconds: float) -> None:
        self._work.take(work_seconds)
        self._last_turn = time.monotonic()

    def _schedule_next_turn(self) -> None:
        loop, pause = asyncio.get_running_loop(), self._work.overdrawn_seconds()
        if self._others_are_active():
            loop.call_later(pause, self._wake_waiting)
        elif pause > _LONG_PAUSE_SECONDS:
            # Someone may have come during that long step. They get the time for a whole call before the next.
            loop.call_later(_TURN_SECONDS, self._wake_waiting)
        else:
            # A caller that is alone loses no time. The loop only gets the chance to notice a newcomer.
            loop.call_soon(self._wake_waiting)

    def _wake_waiting(self) -> None:
        self._work.fill()
        while self._waiting and not self._work.overdrawn_seconds():
            turn, work_seconds = self._waiting.popleft()
            if not turn.cancelled():
                self._start(work_seconds)
                turn.set_result(None)
        if self._waiting:
            self._schedule_next_turn()

    def _others_are_active(self) -> bool:
        recently = time.monotonic() - _RECENT_SECONDS
        return any(other is not self and other._last_turn > recently for other in self._everyone)


class MemoryBudget:
    """The estimated memory of the requests that one worker has in flight."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._agent_max_bytes = int(max_bytes * AGENT_MEMORY_SHARE)
        self._total_bytes = 0
        self._bytes_by_agent: defaultdict[str, int] = defaultdict(int)

    def check(self, agent: str, more_bytes: int) -> None:
        """Raises Throttled unless the agent may take this much more."""
        agent_bytes = self._bytes_by_agent[agent] + more_bytes
        if agent_bytes > self._agent_max_bytes:
            most = self._agent_max_bytes >> 20
            message = f"This agent's requests in flight would take more than its {most} MiB of memory."
        elif agent_bytes > ASSURED_BYTES and self._total_bytes + more_bytes > self._max_bytes:
            message = (
                f"The requests in flight would take more than the gateway's {self._max_bytes >> 20} MiB of memory."
            )
        else:
            return
        advice = "Try again when some have ended, or start the gateway with a larger `--request-memory`."
        raise Throttled("too_much_in_flight", f"{message} {advice}", retry_seconds=2)

    def add(self, agent: str, change_bytes: int) -> None:
        self._bytes_by_agent[agent] += change_bytes
        self._total_bytes += change_bytes


class MemoryCharge:
    """What one request or reply counts against its agent's share. Set it to 0 when that has ended."""

    def __init__(self, budget: MemoryBudget, agent: str) -> None:
        self._budget = budget
        self._agent = agent
        self._bytes = 0

    def grow_to(self, memory_bytes: int) -> None:
        """Raises Throttled if there is no room."""
        if memory_bytes > self._bytes:
            self._budget.check(self._agent, memory_bytes - self._bytes)
            self.set(memory_bytes)

    def set(self, memory_bytes: int) -> None:
        self._budget.add(self._agent, memory_bytes - self._bytes)
        self._bytes = memory_bytes


class AgentQuota:
    def __init__(self, agent: str, memory: MemoryBudget, pacer: Pacer) -> None:
        self.agent = agent
        self.memory = memory
        self.pacer = pacer
        self.reply_overflow = asyncio.Lock()  # It is held by the one reply that may be read beyond the quota.
        self._refusals = TokenBucket(*AGENT_REFUSALS)
        self._refusals_by_tenant: dict[int, TokenBucket] = {}

    def check_refusals(self, tenant: bytes | None) -> None:
        """Raises Throttled while the agent, or the agent for this tenant, is being refused faster than it may be."""
        seconds = self._refusals.overdrawn_seconds()
        of_tenant = self._refusals_by_tenant.get(hash(tenant))
        if of_tenant:
            seconds = max(seconds, of_tenant.overdrawn_seconds())
        if seconds:
            message = (
                f"Too many of this agent's calls have been refused: the limit is {TENANT_REFUSALS[1]} a second for "
                f"one tenant and {AGENT_REFUSALS[1]} for all. Stop repeating refused calls, and try again later."
            )
            raise Throttled("too_many_refusals", message, seconds)

    def count_refusal(self, tenant: bytes | None) -> None:
        self._refusals.take(1)
        key = hash(tenant)  # The header itself may be long, and is not worth keeping.
        if key not in self._refusals_by_tenant:
            remember(self._refusals_by_tenant, key, TokenBucket(*TENANT_REFUSALS), _MAX_TENANTS)
        self._refusals_by_tenant[key].take(1)


# The agent and tenant of the request that the current task serves. A decision cannot always tell: one whose identity
# headers are malformed names no agent.
current_caller: ContextVar[tuple[AgentQuota, bytes | None] | None] = ContextVar("current_caller", default=None)


class Quotas:
    """All the quotas of one worker. Agents are named by the policy, so no caller can add to their number."""

    def __init__(self, memory_bytes: int) -> None:
        self._memory = MemoryBudget(memory_bytes)
        self._pacers: list[Pacer] = []
        self._by_agent: dict[str, AgentQuota] = {}
        self.shared_pacer = self.new_pacer()  # For every request that no agent's quota has admitted.

    def new_pacer(self) -> Pacer:
        return Pacer(self._pacers)

    def of(self, agent: str) -> AgentQuota:
        if agent not in self._by_agent:
            self._by_agent[agent] = AgentQuota(agent, self._memory, self.new_pacer())
        return self._by_agent[agent]


def count_refusal() -> None:
    """Counts a decision that was not an allow against the caller of the current request."""
    caller = current_caller.get()
    if caller:
        quota, tenant = caller
        quota.count_refusal(tenant)
