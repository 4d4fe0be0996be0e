"""A run: who is calling, and what they have been narrowed to."""

import os

from msgspec.structs import replace

from shutgate.policy.access import Access
from shutgate.policy.caller import BadCaller, Caller, claim, is_incident
from shutgate.policy.evaluator import Policy
from shutgate.policy.permits import Verdict, refuse
from shutgate.policy.scope import Scope


class RunContext:
    """Malformed claims do not raise: every call of the run is then denied, and recorded, as `invalid_request`."""

    __slots__ = ("_known", "caller", "id", "incident", "invalid", "remembers", "scopes", "wait_seconds")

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
    ) -> None:
        """`remembers` is False for a run that stands for no one task, where `after` must never hold."""
        self.caller = Caller()
        self.id = f"run_{os.urandom(8).hex()}"
        self.incident = False
        self.invalid: Verdict | None = None
        self.scopes: tuple[Scope, ...] = () if only is None else (Scope(only),)
        self.wait_seconds = wait_seconds
        self.remembers = remembers
        self._known: tuple[Policy, Access] | None = None
        try:
            self.id = claim("run id", id) or self.id
            self.caller = Caller.of(agent, tenant, user, roles)
            self.incident = is_incident(mode)
        except BadCaller as error:
            self.invalid = refuse("invalid_request", str(error))

    def access(self, policy: Policy) -> Access:
        known = self._known
        if known is None or known[0] is not policy:
            known = self._known = policy, policy.access(self.caller)
        return known[1]

    def nest_in(self, outer: "RunContext", policy: Policy) -> None:
        """Takes on the outer run's identity, id and restrictions, to which this run's own can only add."""
        asked, held = self.caller, outer.access(policy)
        for field in ("agent", "tenant", "user"):
            if getattr(asked, field) not in (None, getattr(held, field)):
                self.invalid = refuse(
                    "invalid_request", f"A nested run cannot change the {field} of the run around it."
                )
        narrowings = [roles for roles in (outer.caller.narrowed_to, asked.roles) if roles is not None]
        self.caller = replace(outer.caller, narrowed_to=frozenset.intersection(*narrowings) if narrowings else None)
        self.id = outer.id
        self.incident |= outer.incident
        self.invalid = outer.invalid or self.invalid
        self.scopes = outer.scopes + self.scopes
        self.remembers &= outer.remembers
