"""Finds what a policy says about a caller, a tool or a route. Each answer is compiled when first asked for."""

from collections.abc import Iterable, Iterator

from shutgate.caches import MOST_CACHED, remember
from shutgate.policy import refusals
from shutgate.policy.access import Access, Entry, resolve
from shutgate.policy.caller import Caller
from shutgate.policy.lock import Lock
from shutgate.policy.model import Grant, ListedBlock, Place, Rules
from shutgate.policy.paths import Ground
from shutgate.policy.patterns import matches, wildcards_over
from shutgate.policy.permits import Permit

_Held = tuple[str | None, Grant]  # with its role, which is None under `policy`


class Lookup:
    def __init__(self, file: str, rules: Rules, lock: Lock, ground: Ground) -> None:
        self.file = file
        self.rules = rules
        self.lock = lock
        self.ground = ground
        self._tools: dict[str, list[_Held]] = {}
        self._routes: dict[str, list[_Held]] = {}
        for role, grant in sorted(rules.grants(), key=lambda held: held[0] or ""):
            (self._routes if grant.kind == "route" else self._tools).setdefault(grant.name, []).append((role, grant))
        self.writes = frozenset(name for name, held in self._tools.items() if held[0][1].kind == "write")
        self._callers: dict[Caller, Access] = {}
        self._entries: dict[frozenset[str], dict[str, Entry]] = {}
        self._entry_count = 0
        self._permits: dict[tuple[int, str], Permit] = {}

    def names(self, tool: str) -> bool:
        """Whether the policy or the lock spells out this name."""
        return tool in self._tools or self.lock.pin(tool) is not None

    def rule(self, at: Place) -> str:
        return f"{self.file}:{at.line}"

    def access(self, caller: Caller) -> Access:
        if (access := self._callers.get(caller)) is None:
            access = resolve(self.rules, self.file, caller)
            access.entries = remember(self._entries, access.roles, self._entries.get(access.roles, {}))
            remember(self._callers, caller, access)
        return access

    def entry(self, tool: str, access: Access) -> Entry:
        if entry := access.entries.get(tool):
            return entry
        self._entry_count += 1
        if self._entry_count % (10 * MOST_CACHED) == 0:  # the bound on all sets of roles together
            for entries in list(self._entries.values()):
                entries.clear()
        return remember(access.entries, tool, self._compile(tool, access))

    def route_permits(self, route: str, access: Access) -> tuple[Permit, ...]:
        return tuple(self.permit(grant, route) for grant in _theirs(self._routes.get(route, ()), access))

    def grants_under(self, prefix: str, access: Access) -> Iterator[Grant]:
        """The caller's grants of tools whose names start so."""
        for tool, held in self._tools.items():
            if tool.startswith(prefix):
                yield from _theirs(held, access)

    def listed_blocks(self, name: str) -> tuple[ListedBlock, ...]:
        return tuple(block for block in self.rules.incident_blocklist if matches(block.pattern, name))

    def permit(self, grant: Grant, name: str, file: str | None = None) -> Permit:
        key = (id(grant), name)  # the permit holds the grant, so its id is not reused while it is cached
        return self._permits.get(key) or remember(
            self._permits, key, Permit(grant, name, self.lock.pin(name), self.ground, file or self.file)
        )

    def _compile(self, tool: str, access: Access) -> Entry:
        exact = tool in self._tools and not tool.endswith("*")
        held = self._tools[tool] if exact else [g for name in wildcards_over(tool) for g in self._tools.get(name, ())]
        grants, pin, blocks = _theirs(held, access), self.lock.pin(tool), self.listed_blocks(tool)
        if not grants:
            return Entry((), refusals.not_granted(tool), blocks)
        if (pin is None and self.lock.covers(tool)) if exact else not (pin and pin.read):
            return Entry((), refusals.unreviewed(tool, exact, self.rule(grants[0].at)), blocks)
        permits = tuple(self.permit(grant, tool) for grant in grants)
        return Entry(permits, None, blocks, pin.fingerprint() if pin else None)


def _theirs(held: Iterable[_Held], access: Access) -> list[Grant]:
    return [grant for role, grant in held if role is None or role in access.roles]
