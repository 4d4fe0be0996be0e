"""Limits and `after`: the part of a decision that depends on what has happened before."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from shutgate.limits.meters import Meter, meters, owner_of
from shutgate.limits.usage import Amount, Usage, add, bounds, negative
from shutgate.policy.decision import Decision, deny
from shutgate.policy.evaluator import Access, Policy
from shutgate.policy.model import Limit, Prerequisite
from shutgate.policy.permits import Option, Permit, Verdict
from shutgate.policy.scope import SCOPE_FILE, Scope
from shutgate.policy.values import NUMBERS, Arguments, canonical, exact, format_number
from shutgate.policy.wording import describe_limit
from shutgate.text import format_time, listing

# A counter's key, its usage, when it may be cleaned up (None: never), and whom it counts, for `status`.
CounterRow = tuple[bytes, str, float | None, str | None]
_encode = msgspec.json.Encoder().encode
_MOST_CACHED = 50_000


class Counters(Protocol):
    def load(self, keys: Sequence[bytes]) -> dict[bytes, str]:
        """The usage of those that exist. Nobody else changes them until the transaction ends."""

    def save(self, rows: Sequence[CounterRow]) -> None: ...


class Charge(Struct, gc=False):
    """What one call adds to one counter."""

    meter: Meter
    key: bytes
    amount: Amount
    label: str
    file: str


class Reserved(Struct, frozen=True):
    """What a call took from one counter. It can be stored, and given to `amend` later."""

    key: bytes
    amount: str
    minute: int
    measure: str
    release_on_error: bool
    ends: float | None
    label: str


class _Needs(Struct, gc=False):
    """What one option needs from the counters."""

    option: Option
    refusal: Decision | None
    marks: list[tuple[Permit, list[bytes]]]  # for each `after`, the marks of which one must exist
    charges: list[Charge]


class _Demand(Struct, gc=False):
    """A call, as limits see it."""

    who: Access
    run_id: str
    args: Arguments
    usd: Decimal | None
    calls: int


class Brakes:
    """One policy's limits and prerequisites."""

    def __init__(self, policy: Policy, key: Callable[[bytes], bytes]) -> None:
        self._policy = policy
        self._key = key
        self._meters: dict[object, tuple[Meter, ...]] = {}
        self._awaited: dict[str, set[tuple[str, ...]]] = {}
        for _, grant in policy.rules.grants():
            for prerequisite in grant.after:
                self._awaited.setdefault(prerequisite.tool, set()).add(prerequisite.same)

    def claim(
        self, verdict: Verdict, access: Access, run_id: str, args: Arguments, usd: Decimal | None = None, calls: int = 1
    ) -> "Claim | None":
        """What a call that the file permits must still be checked for, or None. `usd` is a model call's worst case."""
        if len(verdict.options) == 1 and not (access.limits or verdict.scopes or verdict.options[0].permit.braked):
            return None
        demand = _Demand(access, run_id, args, usd, calls)
        return Claim([self._needs(option, verdict.scopes, demand) for option in verdict.options])

    def marks(self, tool: str, access: Access, run_id: str, args: Arguments, scopes: tuple[Scope, ...]) -> list[bytes]:
        """What a success of this call leaves behind for `after`."""
        if not scopes and tool not in self._awaited:
            return []
        narrowed = (p.same for scope in scopes for p in scope.prerequisites if p.tool == tool)
        wanted = {*self._awaited.get(tool, ()), *narrowed}
        return [mark for same in wanted if (mark := self._mark(tool, same, access, run_id, args))]

    def counts_spend(self, verdict: Verdict, access: Access) -> bool:
        """Whether a `usd` limit applies to a model call."""
        own = (limit for option in verdict.options for limit in option.permit.grant.limits)
        return any(limit.measure == "usd" for limit in (*own, *(limit for _, limit in access.limits)))

    def _mark(self, tool: str, same: tuple[str, ...], who: Access, run_id: str, args: Arguments) -> bytes | None:
        spelled = _encode((who.agent, who.tenant, who.user, run_id, tool, same))
        for name in same:
            if (value := args.get(name)) is None:
                return None
            spelled += b"\n" + canonical(value)
        return b"after:" + self._key(spelled)

    def _needs(self, option: Option, scopes: tuple[Permit, ...], demand: _Demand) -> _Needs:
        needs, who = _Needs(option, None, [], []), demand.who
        for permit in (option.permit, *scopes):
            if after := permit.grant.after:
                marks = [mark for p in after if (mark := self._mark(p.tool, p.same, who, demand.run_id, demand.args))]
                needs.marks.append((permit, marks))
        self._charge_all(needs, self._meters_of(option.permit, who), self._policy.file, demand)
        if scopes:
            owned = [(f"only {p.grant.name}", limit) for p in scopes for limit in p.grant.limits]
            self._charge_all(needs, meters(owned), SCOPE_FILE, demand)
        return needs

    def _meters_of(self, permit: Permit, who: Access) -> tuple[Meter, ...]:
        found = self._meters.get((who.agent, permit))
        if found is None:
            if len(self._meters) >= _MOST_CACHED:
                self._meters.clear()
            own = [(owner_of(permit.grant), limit) for limit in permit.grant.limits]
            found = self._meters[who.agent, permit] = meters([*own, *who.limits])
        return found

    def _charge_all(self, needs: _Needs, held: tuple[Meter, ...], file: str, demand: _Demand) -> None:
        open_args = needs.option.permit.grant.args is None
        for meter in held:
            limit = meter.limits[0]
            if demand.usd is None and limit.measure == "usd":
                continue
            charge = (open_args and _twin(limit, demand.args)) or self._charge(meter, file, demand)
            if isinstance(charge, Charge):
                needs.charges.append(charge)
            else:
                detail = f"{_subject(meter)} is limited to {describe_limit(limit)}, so {charge}."
                needs.refusal = deny("limit_exceeded", detail, f"{file}:{limit.at.line}")

    def _charge(self, meter: Meter, file: str, demand: _Demand) -> Charge | str:
        """The charge, or what the call lacks for one."""
        limit, who, run_id, args = meter.limits[0], demand.who, demand.run_id, demand.args
        amount: Any = (
            args.get(limit.argument) if limit.argument else demand.usd if limit.measure == "usd" else demand.calls
        )
        if type(amount) not in NUMBERS or amount < 0:
            return f"`{limit.argument}` must be a number of 0 or more"
        scope: list[object] = []
        label = ""
        for per in limit.per:
            if per == "run":
                scope.append((who.agent, who.tenant, who.user, run_id))
                label += f", run {run_id}"
            elif per.startswith("args."):
                value: Any = args.get(per[5:])
                if type(value) is not str and type(value) not in NUMBERS:
                    return f"`{per[5:]}` must be a string or a number"
                # 7 and "7" are one order to most services, so they share a counter.
                scope.append((who.tenant, value if type(value) is str else format_number(value)))
                label += f", one {per[5:]}"
            elif (value := getattr(who, per)) is None:
                return f"the caller must have {'an' if per == 'agent' else 'a'} {per}"
            else:
                scope.append(value)
                label += f", {per} {value}"
        key = meter.prefix + self._key(_encode(scope))
        return Charge(meter, key, exact(amount) if type(amount) is float else amount, label[2:], file)


class Claim:
    """One call's demands on the counters. In a transaction: `check`, then `reserve` if the call is to run."""

    __slots__ = ("_keys", "_minute", "_needs", "_usage")

    def __init__(self, needs: list[_Needs]) -> None:
        self._needs = needs
        self._keys = [charge.key for each in needs for charge in each.charges]
        for each in needs:
            for _, marks in each.marks:
                self._keys += marks

    def check(self, counters: Counters, now: float, remembers: bool = True) -> list[Option] | Decision:
        """The options that history leaves open, or why none is. Unless the run `remembers`, no `after` holds."""
        stored = counters.load(self._keys) if self._keys else {}
        self._minute = int(now // 60)
        self._usage: dict[bytes, Usage] = {}
        open_options, refusal = [], None
        for needs in self._needs:
            if (objection := self._objection(needs, stored, remembers)) is None:
                open_options.append(needs.option)
            elif refusal is None:
                refusal = objection
        return refusal if refusal is not None and not open_options else open_options

    def _objection(self, needs: _Needs, stored: dict[bytes, str], remembers: bool) -> Decision | None:
        for permit, marks in needs.marks:
            if not remembers or stored.keys().isdisjoint(marks):
                return _prerequisite_missing(permit, remembers)
        if needs.refusal is not None:
            return needs.refusal
        for charge in needs.charges:
            usage = self._usage[charge.key] = Usage(stored.get(charge.key), self._minute)
            for limit in charge.meter.limits:
                if add(usage.used(limit.every), charge.amount) > limit.max:
                    return _exceeded(charge, limit, usage)
        return None

    def reserve(self, counters: Counters, option: Option) -> list[Reserved]:
        """Counts the call against the option that decided it. Returns what may be amended later."""
        rows: list[CounterRow] = []
        amendable = []
        for charge in next(needs.charges for needs in self._needs if needs.option is option):
            usage, limits = self._usage[charge.key], charge.meter.limits
            last = max([bounds(usage.minute, limit.every)[1] for limit in limits])
            ends = None if last == float("inf") else last * 60.0
            rows.append((charge.key, usage.stored(charge.amount), ends, charge.label))
            # Limits that share a counter give back only if all of them would.
            release = limits[0].release_on_error and all(limit.release_on_error for limit in limits)
            if release or limits[0].measure == "usd":
                taken = str(charge.amount)
                amendable.append(
                    Reserved(charge.key, taken, usage.minute, limits[0].measure, release, ends, charge.label)
                )
        if rows:
            counters.save(rows)
        return amendable


def amend(counters: Counters, now: float, changes: Sequence[tuple[Reserved, Amount]]) -> None:
    """Replaces what was reserved with what was really used: 0 gives it all back."""
    stored = counters.load([reserved.key for reserved, _ in changes]) if changes else {}
    rows: list[CounterRow] = []
    for reserved, used in changes:
        # A counter that has been cleaned up, or begun again since, no longer holds this call.
        if reserved.key in stored and (reserved.ends is None or now < reserved.ends):
            usage = Usage(stored[reserved.key], reserved.minute)
            usage.amend(add(used, negative(Decimal(reserved.amount))), reserved.minute)
            stored[reserved.key] = usage.stored()
            rows.append((reserved.key, usage.stored(), reserved.ends, reserved.label))
    if rows:
        counters.save(list({row[0]: row for row in rows}.values()))


def settle(counters: Counters, now: float, ok: bool, marks: list[bytes], reserved: Sequence[Reserved]) -> None:
    """After a tool call: a success leaves its marks, and a failure gives back what `release_on_error` covers."""
    if not ok:
        amend(counters, now, [(each, 0) for each in reserved if each.release_on_error])
    elif marks:
        counters.save([(mark, "", None, None) for mark in marks])


def _twin(limit: Limit, args: Arguments) -> str | None:
    """Some services match names whatever their case, and would act on an `Amount` beside the `amount` counted."""
    for name in (limit.argument, *(per[5:] for per in limit.per if per.startswith("args."))):
        if name and any(other != name and other.casefold() == name.casefold() for other in args):
            return f"`{name}` may be given in one spelling only"
    return None


def _subject(meter: Meter) -> str:
    kind, _, name = meter.owner.partition(" ")
    return {"policy": "Every caller", "agent": f"The agent `{name}`"}.get(kind, f"`{name}`")


def _exceeded(charge: Charge, limit: Limit, usage: Usage) -> Decision:
    if charge.amount > limit.max:
        outlook = "this call alone is over it"
    elif limit.every is None:
        outlook = "this call would pass it, and it does not reset"
    else:
        outlook = f"this call would pass it, and it resets at {format_time(bounds(usage.minute, limit.every)[1] * 60)}"
    detail = f"{_subject(charge.meter)} is limited to {describe_limit(limit)}; {outlook}."
    return deny("limit_exceeded", detail, f"{charge.file}:{limit.at.line}")


def _prerequisite_missing(permit: Permit, remembers: bool) -> Decision:
    def spell(p: Prerequisite) -> str:
        return f"`{p.tool}`" + (f" with the same {listing([f'`{n}`' for n in p.same], 'and')}" if p.same else "")

    earlier = listing(map(spell, permit.grant.after))
    how = "" if remembers else ", named by the `Shutgate-Run` header"
    detail = f"`{permit.tool}` needs a successful call of {earlier} earlier in the same run{how}."
    return deny("prerequisite_missing", detail, permit.rule)
