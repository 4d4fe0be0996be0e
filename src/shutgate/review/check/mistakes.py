"""The warnings of `shutgate check`: what loads, and is probably not what its author wants."""

from collections.abc import Iterator

from shutgate.admin.credentials import Credentials
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.identity import ClaimedIdentity
from shutgate.policy.location import Location
from shutgate.policy.model import Rules
from shutgate.policy.secrets import Secret, SecretMissing
from shutgate.policy.server_variables import is_optional
from shutgate.review.check.approvers import unanswerable_writes
from shutgate.review.check.blocklist import idle_blocks
from shutgate.review.check.broad_grants import lifted_safeguards, wildcards, writes_among_reads
from shutgate.review.check.code_tools import unconfined_code
from shutgate.review.check.data_flow import open_paths, reads_with_free_text, vouched_by_strangers
from shutgate.review.check.hooks import open_built_in_tools
from shutgate.review.check.idle_grants import dead_grants, unused_grants
from shutgate.review.check.judging import judging_mistakes
from shutgate.review.check.remarks import Remark
from shutgate.review.check.routes import claimed_spend, route_mistakes
from shutgate.review.check.shell_rules import shell_mistakes
from shutgate.review.check.sign_in import sign_in_mistakes
from shutgate.review.check.store_place import misplaced_store
from shutgate.review.clients import Clients
from shutgate.store import Store
from shutgate.transport.exchange import NoConnection
from shutgate.transport.network import NetworkSettings


def mistakes(policy: CompiledPolicy, store: Store | None, clients: Clients, now: float) -> Iterator[Remark]:
    yield from wildcards(policy)
    yield from writes_among_reads(policy)
    yield from unconfined_code(policy)
    yield from shell_mistakes(policy)
    yield from lifted_safeguards(policy)
    yield from open_paths(policy)
    yield from reads_with_free_text(policy)
    yield from vouched_by_strangers(policy)
    yield from open_built_in_tools(policy, clients)
    yield from dead_grants(policy, now)
    yield from unanswerable_writes(policy.rules)
    yield from sign_in_mistakes(policy.rules)
    yield from _idle_tests(policy)
    yield from idle_blocks(policy, now)
    yield from route_mistakes(policy.rules, now)
    yield from judging_mistakes(policy)
    yield from claimed_spend(policy.rules)
    yield from _secrets(policy.rules, clients)
    yield from _certificate_files(policy.rules)
    if store:
        yield from unused_grants(policy, store, now)
        yield from misplaced_store(policy, store)


def _idle_tests(policy: CompiledPolicy) -> Iterator[Remark]:
    for test in policy.rules.tests:
        refusal = policy.principal(ClaimedIdentity(test.agent, test.tenant, test.user, test.roles)).refusal
        if refusal and test.expect == "deny" and test.reason is None:
            problem = f"This test is denied as `{refusal.decision.reason}`, so it passes whatever the grants say."
            yield Remark(test.at, problem, "Name a caller that the policy knows, or give the `reason` that is meant.")


def _secrets(rules: Rules, clients: Clients) -> Iterator[Remark]:
    secrets: list[tuple[Location, str, Secret | None]] = [
        (provider.at, f"provider `{name}`", secret)
        for name, provider in rules.providers.items()
        for secret in provider.secrets()
    ]
    for name, server in rules.servers.items():
        client_secret = server.oauth.client_secret if server.oauth else None
        settings = (server.secret, client_secret, server.proxy, *server.env.values(), *server.headers.values())
        own = [setting for setting in settings if isinstance(setting, Secret)]
        secrets += [
            (server.at, f"server `{name}`", s)
            for s in own
            if not (clients.supply(name, s.reference) or is_optional(server, s))
        ]
    secrets += [(hook.at, "webhook", secret) for hook in rules.alerts.webhooks for secret in (hook.url, hook.secret)]
    secrets += [(issuer.at, f"issuer `{name}`", issuer.client_secret) for name, issuer in rules.issuers.items()]
    for at, owner, secret in secrets:
        if secret and (cause := unset(secret)):
            yield Remark(at, f"The {owner} lacks a secret here: {cause}.", "Set it wherever the gate runs.")
    places = {f"agent `{name}`": agent.at for name, agent in (rules.agents or {}).items()}
    places |= {f"operator `{name}`": operator.at for name, operator in (rules.operators or {}).items()}
    for _, problem in Credentials(rules).problems():
        yield Remark(next((at for who, at in places.items() if f"of the {who} " in problem), rules.at), problem, "")


def _certificate_files(rules: Rules) -> Iterator[Remark]:
    owners = [(f"provider `{name}`", each.at, each.ca) for name, each in rules.providers.items()]
    owners += [(f"server `{name}`", each.at, each.ca) for name, each in rules.servers.items()]
    owners += [(f"issuer `{name}`", each.at, each.ca) for name, each in rules.issuers.items()]
    for owner, at, ca in owners:
        if ca is None:
            continue
        try:
            NetworkSettings(ca_path=ca).tls()
        except NoConnection as error:
            yield Remark(at, f"The {owner} cannot be reached from here: {error}.", "Put it wherever the gate runs.")


def unset(secret: Secret) -> str | None:
    try:
        secret.check()
    except SecretMissing as error:
        return error.cause
    return None
