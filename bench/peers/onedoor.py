"""Decides and records in SQLite, with its optional hash chain and its reclaiming of reservations off. Python 3.12+.

More: it guards against replayed request ids and stores a trace of its checks. Less: no agents or tenants, no dry
decision, and values are not redacted.
"""

import sqlite3
from datetime import UTC, datetime
from unittest import mock
from uuid import uuid4
from zoneinfo import ZoneInfo

from onedoor.guardrail import policy_loader
from onedoor.guardrail.decision import PermittedIntent, decide_and_reserve
from onedoor.guardrail.executor import EngineConfig
from onedoor.guardrail.models import ActionRequest, Bounds, NumericBound, Policy, Source, Tier
from onedoor.guardrail.policy import PolicyStore
from onedoor.store.db import Database, tx

from bench.peers.operation import Kind, Operation
from bench.peers.workload import Arguments, Grant


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    database = Database("onedoor.db")
    database.init()
    connection = database.connect()
    # `upsert` snapshots all policies after each one, which is quadratic. One snapshot at the end serves as well.
    with tx(connection), mock.patch.object(policy_loader, "record_snapshot"):
        for grant in grants:
            policy_loader.upsert(connection, _policy(grant))
    policy_loader.record_snapshot(connection)
    policies = PolicyStore()
    config = EngineConfig(
        approval_ttl_seconds=3600, connector_timeout_seconds=10, tz=ZoneInfo("UTC"), reservation_ttl_seconds=0
    )

    def record(tool: str, arguments: Arguments) -> bool:
        now = datetime.now(UTC)
        request = ActionRequest(
            request_id=uuid4(), action_type=tool, params=arguments, source=Source.LLM, rationale="", created_at=now
        )
        answer = decide_and_reserve(request, conn=connection, config=config, now=now, policy_store=policies)
        return isinstance(answer, PermittedIntent)

    def count_records() -> int:
        return sqlite3.connect("onedoor.db").execute("SELECT count(*) FROM actions_audit").fetchone()[0]

    return {"record": Operation(record, count_records)}


def _policy(grant: Grant) -> Policy:
    bounds = Bounds(
        numeric={"amount": NumericBound(min=0, max=grant.max_amount)},
        enum={"currency": list(grant.currencies)},
        required=["amount", "currency"],
    )
    return Policy(action_type=grant.tool, tier=Tier.AUTO, dry_run=False, compensating_command=grant.tool, bounds=bounds)
