"""A run: who is calling, and what they have been narrowed to."""

import os
from collections.abc import Iterable
from copy import copy

from msgspec.structs import replace

from shutgate.audit.records import PolicyVersion, RecordHeader
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.decision import Refusal, refuse
from shutgate.policy.identity import ClaimedIdentity, InvalidIdentity, claim, claimed_names, is_incident
from shutgate.policy.principal import Principal
from shutgate.policy.scope import Scope


class RunContext:
    """Malformed claims do not raise: every call of the run is then denied, and recorded, as `invalid_request`."""

    def __init__(
        self,
        *,
        agent: object = None,
        tenant: object = None,
        user: object = None,
        roles: object = None,
        id: object = None,
        mode: object = "normal",
        only: object = None,
        wait_seconds: float = 0.0,
        remembers: bool = True,
        verified: Iterable[str] = (),
        workspace: str | None = None,
        labels: object = None,
        is_named: bool = True,
        shares_labels_with: Iterable[str] = (),
    ) -> None:
        """`remembers` is False for a run that stands for no one task, where `after` must never hold.

        `verified` names those of `agent`, `tenant` and `user` that a credential has proved. `workspace` is the project
        that the client was started in.

        `labels` are added by the caller. `is_named` is False if the caller named no run, in which case it shares the
        labels of all such runs of that caller. `shares_labels_with` has the ids of other runs whose labels are its own.
        """
        self.caller = ClaimedIdentity()
        self.id = f"run_{os.urandom(8).hex()}"
        self.incident = False
        self.invalid: Refusal | None = None
        self.scopes: tuple[Scope, ...] = () if only is None else (Scope(only),)
        self.wait_seconds = wait_seconds
        self.remembers = remembers
        self.workspace = workspace
        self.labels: frozenset[str] = frozenset()
        self.is_named = is_named
        self.shares_labels_with = tuple(shares_labels_with)
        self._known: tuple[CompiledPolicy, Principal] | None = None
        self._header: RecordHeader | None = None
        try:
            self.id = claim("run id", id) or self.id
            self.caller = replace(ClaimedIdentity.of(agent, tenant, user, roles), verified=frozenset(verified))
            self.incident = is_incident(mode)
            self.labels = claimed_names("label", labels) or frozenset()
        except InvalidIdentity as error:
            self.invalid = refuse("invalid_request", str(error))

    def principal(self, policy: CompiledPolicy) -> Principal:
        known = self._known
        if known is None or known[0] is not policy:
            known = self._known = policy, policy.principal(self.caller)
        return known[1]

    def header(self, policy: CompiledPolicy, version: PolicyVersion) -> RecordHeader:
        """The start of each record of this run, with the agent's default tenant filled in."""
        header = self._header
        if header is None or header.policy_version is not version:
            who, verified = self.principal(policy), tuple(sorted(self.caller.verified))
            header = self._header = RecordHeader(version, self.id, who.agent, who.tenant, who.user, verified)
        return header

    def __copy__(self) -> "RunContext":
        """`copy` would otherwise go through pickle's protocol, which takes several times as long."""
        other = object.__new__(RunContext)
        other.__dict__ = self.__dict__.copy()
        return other

    def in_run(self, run_id: str, is_named: bool) -> "RunContext":
        """The same caller, with the same restrictions, in another run."""
        other = copy(self)
        other.id, other.is_named, other._header = run_id, is_named, None
        return other

    def nest_in(self, outer: "RunContext", policy: CompiledPolicy) -> None:
        """Takes on the outer run's identity, id and restrictions, to which this run's own can only add."""
        asked, held = self.caller, outer.principal(policy)
        for field in ("agent", "tenant", "user"):
            if getattr(asked, field) not in (None, getattr(held, field)):
                self.invalid = refuse(
                    "invalid_request", f"A nested run cannot change the {field} of the run around it."
                )
        narrowings = [roles for roles in (outer.caller.narrowed_to, asked.roles) if roles is not None]
        self.caller = replace(outer.caller, narrowed_to=frozenset.intersection(*narrowings) if narrowings else None)
        self.id = outer.id
        self.workspace = outer.workspace
        self.labels |= outer.labels
        self.is_named, self.shares_labels_with = outer.is_named, outer.shares_labels_with
        self.incident |= outer.incident
        self.invalid = outer.invalid or self.invalid
        self.scopes = outer.scopes + self.scopes
        self.remembers &= outer.remembers


def working_folder() -> str | None:
    """This process's working folder, unless that has been removed."""
    try:
        return os.getcwd()
    except OSError:
        return None
