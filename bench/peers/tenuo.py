"""One warrant a tool, which keeps each small to verify, with its audit logger wired to a file.

More: every call signs a proof of possession and verifies it and the warrant, which is most of its time.
Less: its log has no chain and no transaction, and a failed write is ignored.
"""

import time
from functools import partial
from pathlib import Path

from tenuo import Authorizer, OneOf, Range, SigningKey, TenuoError, Warrant
from tenuo.audit import AuditEvent, AuditEventType, AuditLogger

from bench.peers.operation import Kind, Operation, count_lines
from bench.peers.workload import AGENT, Arguments, Grant


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    issuer, holder = SigningKey.generate(), SigningKey.generate()
    warrants = {grant.tool: _mint(grant, issuer, holder) for grant in grants}
    unrelated = warrants[grants[0].tool]
    authorizer = Authorizer(trusted_roots=[issuer.public_key])
    log = Path("tenuo.jsonl")
    lines = log.open("a", buffering=1)
    logger = AuditLogger()
    logger.configure(handler=lambda event: lines.write(event.to_json() + "\n"))

    def decide(tool: str, arguments: Arguments) -> bool:
        warrant = warrants.get(tool, unrelated)
        try:
            proof = warrant.sign(holder, tool, arguments, int(time.time()))
            authorizer.authorize_one(warrant, tool, arguments, proof)
        except TenuoError:
            return False
        return True

    def record(tool: str, arguments: Arguments) -> bool:
        allowed = decide(tool, arguments)
        event_type = AuditEventType.AUTHORIZATION_SUCCESS if allowed else AuditEventType.AUTHORIZATION_FAILURE
        logger.log(AuditEvent(event_type=event_type, tool=tool, constraints=arguments, actor=AGENT))
        return allowed

    return {"decide": Operation(decide), "record": Operation(record, partial(count_lines, log))}


def _mint(grant: Grant, issuer: SigningKey, holder: SigningKey) -> Warrant:
    conditions = {"amount": Range(0, grant.max_amount), "currency": OneOf(list(grant.currencies))}
    return Warrant.mint_builder().capability(grant.tool, conditions).holder(holder.public_key).ttl(3600).mint(issuer)
