"""Policies and entities parsed once, and only the tool's own policy passed in, since Cedar tries every one it gets.

More: a general, analysable policy language. Less: no audit log, and without a schema unnamed arguments pass.
"""

import json

from cedarpy import Entities, PolicySet, is_authorized

from bench.peers.operation import Kind, Operation
from bench.peers.workload import AGENT, TENANT, Arguments, Grant

PRINCIPAL = {"type": "Agent", "id": AGENT}
RESOURCE = {"type": "Tenant", "id": TENANT}


def operations(grants: list[Grant]) -> dict[Kind, Operation]:
    policies = {grant.tool: PolicySet.from_str(_permit(grant)) for grant in grants}
    no_policy = PolicySet.from_str("")
    entities = Entities.from_json_str("[]")

    def decide(tool: str, arguments: Arguments) -> bool:
        action = {"type": "Action", "id": tool}
        request = {"principal": PRINCIPAL, "action": action, "resource": RESOURCE, "context": json.dumps(arguments)}
        return is_authorized(request, policies.get(tool, no_policy), entities).allowed

    return {"decide": Operation(decide)}


def _permit(grant: Grant) -> str:
    return f"""
        permit (principal == Agent::"{AGENT}", action == Action::"{grant.tool}", resource == Tenant::"{TENANT}")
        when {{
            context.amount >= 0 && context.amount <= {grant.max_amount}
            && {json.dumps(grant.currencies)}.contains(context.currency)
        }};
    """
