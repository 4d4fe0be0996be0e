"""The decision that the file alone can make."""

import os
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from shutgate.policy import features, refusals
from shutgate.policy.access import Access, Entry, resolve
from shutgate.policy.arguments import BadArguments, copy_arguments, is_simple
from shutgate.policy.caller import MAX_NAME_LENGTH, BadCaller, Caller, is_incident, plain_text
from shutgate.policy.coherence import dangling
from shutgate.policy.decision import Decision, deny
from shutgate.policy.document import decode
from shutgate.policy.errors import PolicyError, Problem
from shutgate.policy.lock import Lock, parse_lock
from shutgate.policy.model import Grant, ListedBlock, Place
from shutgate.policy.paths import Ground
from shutgate.policy.patterns import matches, wildcards_over
from shutgate.policy.permits import Permit, Verdict, refuse
from shutgate.policy.scope import SCOPE_FILE, Scope
from shutgate.policy.source import STORE_NAME, Source, digest_of, lock_path, read_rules, shown_path
from shutgate.policy.values import Arguments
from shutgate.text import format_time, listing, mention

_MOST_CACHED = 50_000  # callers choose names, so every cache keyed by one is emptied at this size
_NO_ARGUMENTS: Arguments = {}


class Policy:
    """A loaded policy and its lock."""

    def __init__(self, source: Source, *, environ: Mapping[str, str] = os.environ, store: str | None = None) -> None:
        self.source = source
        self.file = os.path.basename(source.path)
        self.lock, problems = _read_lock(source)
        try:
            self.rules, self._reading = read_rules(source, environ)
        except PolicyError as error:
            problems += error.problems
        if problems:
            raise PolicyError(problems)
        self.variables, self.secret_files = self._reading.variables, self._reading.secret_files
        stores = [os.path.join(source.folder, STORE_NAME), store, os.environ.get("SHUTGATE_STORE")]
        own = [source.path, lock_path(source.path), *self.secret_files, *filter(None, stores)]
        self.ground = Ground(source.folder, map(os.path.abspath, own))
        self._tools: dict[str, list[tuple[str | None, Grant]]] = {}
        self._routes: dict[str, list[tuple[str | None, Grant]]] = {}
        for role, grant in sorted(self.rules.grants(), key=lambda held: held[0] or ""):
            (self._routes if grant.kind == "route" else self._tools).setdefault(grant.name, []).append((role, grant))
        self.writes = frozenset(name for name, held in self._tools.items() if held[0][1].kind == "write")
        self._entries: dict[frozenset[str], dict[str, Entry]] = {}
        self._entry_count = 0
        self._callers: dict[object, Access] = {}
        self._permits: dict[tuple[int, str], Permit] = {}

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policy":
        """Reads a policy and the lock beside it. Raises PolicyError with everything that is wrong."""
        return cls(Source.read(path))

    @cached_property
    def digest(self) -> str:
        """Names this policy, lock and set of resolved model ids."""
        return digest_of(self.source, self.variables)

    def dangling(self) -> list[Problem]:
        return dangling(self.rules, self._reading)

    def evaluate(
        self,
        tool: str,
        context: Mapping[str, Any] | None = None,
        mode: str = "normal",
        args: Mapping[str, Any] | None = None,
    ) -> Decision:
        """A dry run on the file alone: no command-line blocks, limits, approvals or history, and no record.

        `context` may give `agent`, `tenant`, `user` and `roles`.
        """
        try:
            try:
                access = self._callers[(*context.items(),) if context else ()]
            except (KeyError, TypeError, AttributeError):
                access = self._access_from(context or {})
            incident = mode != "normal" and is_incident(mode)
            if args is None:
                args = _NO_ARGUMENTS
            elif type(args) is not dict or not is_simple(args):
                args = copy_arguments(args)[1]
        except (BadCaller, BadArguments) as error:
            return deny("invalid_request", str(error))
        return self.decide(tool, access, args, time.time(), incident).decision

    def decide(
        self,
        tool: str,
        access: Access,
        args: Arguments,
        now: float,
        incident: bool = False,
        scopes: tuple[Scope, ...] = (),
        fingerprint: str | None = None,
        blocks: bool = True,
    ) -> Verdict:
        """The checks, in the order of their reasons. `fingerprint` is that of the tool's live definition."""
        try:
            entry = access.entries[tool]
        except (KeyError, TypeError):
            if not _is_name(tool):
                return refusals.BAD_NAME
            entry = self.entry(plain_text(tool), access)
        if entry.blocks and blocks and (block := _in_force(entry.blocks, now)):
            return refusals.blocked(tool, block, self.rule(block.at))
        if incident and tool in self.writes:
            return refuse("incident_deny", f"`{tool}` is a write, and this run is in incident mode.")
        if refusal := access.refusal or entry.refusal:
            return refusal
        if fingerprint is not None and entry.fingerprint not in (None, fingerprint):
            return refusals.changed(tool, fingerprint)
        if len(entry.permits) > 1 or scopes:
            return self._weigh(tool, entry.permits, access, args, now, scopes)
        permit = entry.permits[0]
        return permit.judge(args, access) if permit.expires is None or now < permit.expires else permit.expired()

    def decide_route(self, route: str, access: Access, now: float) -> Verdict:
        """Whether the caller holds a grant of a model route."""
        if not _is_name(route):
            return refusals.BAD_NAME
        if access.refusal:
            return access.refusal
        permits = self._held(self._routes.get(route, ()), route, access)
        if not permits:
            return refusals.no_route(route)
        return self.route_refusal(route, now) or self._weigh(route, permits, access, _NO_ARGUMENTS, now, ())

    def route_refusal(self, route: str, now: float) -> Verdict | None:
        """Why nobody can use this route now, if that is so."""
        defined = self.rules.routes.get(route)
        if defined is None or defined.provider not in self.rules.providers:
            return refusals.no_route(route)
        if defined.expires is not None and now >= defined.expires:
            detail = f"The route `{route}` expired at {format_time(defined.expires)}; it needs renewing."
            return refuse("grant_expired", detail, self.rule(defined.at))
        return None

    def blocked(self, name: str, now: float) -> Verdict | None:
        """The refusal, if `incident_blocklist` covers this name now."""
        block = _in_force(self._listed_blocks(name), now) if self.rules.incident_blocklist else None
        return refusals.blocked(name, block, self.rule(block.at)) if block else None

    def decide_feature(self, name: str, access: Access, args: Arguments, now: float) -> Verdict:
        """For a name such as `fs.resources/read`, with the resource's URI or the prompt's name in `args`."""
        server_name, _, feature = name.partition(".")
        if refusal := self.blocked(name, now) or access.refusal:
            return refusal
        server = self.rules.servers.get(server_name)
        if server and features.opens(server, feature, args.get("name")):
            return Verdict(Decision("allow", "policy_ok", "The server's entry opens this.", self.rule(server.at)))
        key = features.KEYS.get(feature)
        why = f"`{key}` of the server `{server_name}` does not open it" if key else "Shutgate does not relay it"
        return refuse("tool_not_allowed", f"{mention(feature, 'This')} is closed: {why}.")

    def offers(self, tool: str, access: Access, now: float, scopes: tuple[Scope, ...] = ()) -> bool:
        """Whether the caller holds a grant of the tool, so that it belongs in their list. Blocks are not weighed."""
        if access.refusal or not _is_name(tool):
            return False
        entry = access.entries.get(tool) or self.entry(plain_text(tool), access)
        return bool(_unexpired(entry.permits, now)) and all(scope.grant(tool) for scope in scopes)

    def opens_server(self, name: str, access: Access, now: float) -> bool:
        """Whether the caller holds a grant of one of the server's tools, or its entry opens resources or prompts."""
        server = self.rules.servers.get(name)
        if access.refusal or server is None:
            return False
        held = (each for tool, grants in self._tools.items() if tool.startswith(f"{name}.") for each in grants)
        return bool(server.resources or server.prompts) or any(
            (role is None or role in access.roles) and (grant.expires is None or now < grant.expires)
            for role, grant in held
        )

    def names(self, tool: str) -> bool:
        """Whether the policy or the lock spells out this name."""
        return tool in self._tools or self.lock.pin(tool) is not None

    def rule(self, at: Place) -> str:
        return f"{self.file}:{at.line}"

    def access(self, caller: Caller) -> Access:
        if (access := self._callers.get(caller)) is None:
            access = resolve(self.rules, self.file, caller)
            if len(self._entries) >= _MOST_CACHED:
                self._entries.clear()
            access.entries = self._entries.setdefault(access.roles, access.entries)
            self._remember(caller, access)
        return access

    def _access_from(self, context: Mapping[str, Any]) -> Access:
        if not isinstance(context, Mapping):
            raise BadCaller("The context must be a mapping, such as {'agent': 'support-bot'}.")
        access = self.access(Caller.from_context(context))
        return access if context.get("roles") is not None else self._remember((*context.items(),), access)

    def _remember(self, key: object, access: Access) -> Access:
        if len(self._callers) >= _MOST_CACHED:
            self._callers.clear()
        self._callers[key] = access
        return access

    def entry(self, tool: str, access: Access) -> Entry:
        exact = tool in self._tools and not tool.endswith("*")
        held = self._tools[tool] if exact else [g for name in wildcards_over(tool) for g in self._tools.get(name, ())]
        pin = self.lock.pin(tool)
        blocks = self._listed_blocks(tool)
        mine = [grant for role, grant in held if role is None or role in access.roles]
        if not mine:
            entry = Entry((), refusals.not_granted(tool), blocks)
        elif (pin is None and self.lock.covers(tool)) if exact else not (pin and pin.read):
            entry = Entry((), refusals.unreviewed(tool, exact, self.rule(mine[0].at)), blocks)
        else:
            entry = Entry(self._held(held, tool, access), None, blocks, pin.fingerprint() if pin else None)
        self._entry_count += 1
        if self._entry_count % (10 * _MOST_CACHED) == 0 or len(access.entries) >= _MOST_CACHED:
            for entries in [access.entries, *self._entries.values()]:
                entries.clear()
        access.entries[tool] = entry
        return entry

    def _listed_blocks(self, tool: str) -> tuple[ListedBlock, ...]:
        return tuple(block for block in self.rules.incident_blocklist if matches(block.pattern, tool))

    def _held(self, held: Iterable[tuple[str | None, Grant]], name: str, access: Access) -> tuple[Permit, ...]:
        return tuple(self._permit(grant, name) for role, grant in held if role is None or role in access.roles)

    def _permit(self, grant: Grant, name: str, file: str | None = None) -> Permit:
        key = (id(grant), name)  # the permit holds the grant, so its id is not reused while it is cached
        permit = self._permits.get(key)
        if permit is None:
            if len(self._permits) >= _MOST_CACHED:
                self._permits.clear()
            permit = self._permits[key] = Permit(grant, name, self.lock.pin(name), self.ground, file or self.file)
        return permit

    def _weigh(
        self,
        tool: str,
        permits: tuple[Permit, ...],
        access: Access,
        args: Arguments,
        now: float,
        scopes: tuple[Scope, ...],
    ) -> Verdict:
        """Of several grants, the most permissive that is satisfied decides. Every scope must agree."""
        current = _unexpired(permits, now)
        if not current:
            return permits[0].expired()
        narrowing = []
        for scope in scopes:
            grant = scope.grant(tool)
            if grant is None or (grant.expires is not None and now >= grant.expires):
                detail = f"`{tool}` is outside this run's task, which uses {listing(scope.grants) or 'no tools'}."
                return Verdict(deny("out_of_scope", detail), permit=current[0])
            narrowing.append(self._permit(grant, tool, SCOPE_FILE))
            if not (verdict := narrowing[-1].judge(args, access)).options:
                detail = f"This call of `{tool}` is outside this run's task: {narrowing[-1].fault(args, access)}."
                return Verdict(deny("out_of_scope", detail, verdict.decision.rule), permit=current[0])
        if len(current) == 1 and not narrowing:
            return current[0].judge(args, access)
        verdicts = [permit.judge(args, access) for permit in current]
        options = sorted((o for v in verdicts for o in v.options), key=lambda o: o.decision.outcome != "allow")
        if not options:
            return verdicts[0]
        return Verdict(options[0].decision, tuple(options), options[0].permit, tuple(narrowing))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH


def _read_lock(source: Source) -> tuple[Lock, tuple[Problem, ...]]:
    file = shown_path(lock_path(source.path))
    try:
        return Lock() if source.lock is None else parse_lock(decode(source.lock, file), file), ()
    except PolicyError as error:
        return Lock(), error.problems


def _in_force(blocks: tuple[ListedBlock, ...], now: float) -> ListedBlock | None:
    """The block that lasts longest, if any still does."""
    return max((block for block in blocks if block.lasts(now)), key=lambda b: b.until or float("inf"), default=None)


def _unexpired(permits: tuple[Permit, ...], now: float) -> list[Permit]:
    return [permit for permit in permits if permit.expires is None or now < permit.expires]
