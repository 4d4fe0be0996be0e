"""Lists the routes that a caller is granted, as the SDKs list models."""

from shutgate.gate.context import RunContext
from shutgate.gate.decision_point import DecisionPoint
from shutgate.gate.dry_run import evaluate_route
from shutgate.server.request import NO_RETRY, Rejection, Request
from shutgate.text import format_time

MODELS_PATH = "/v1/models"


async def list_routes(decision_point: DecisionPoint, request: Request, context: RunContext, path: str) -> None:
    """Each entry has the fields of both SDKs."""
    request.expect("GET")
    active_policy = await decision_point.acurrent_policy()
    policy, now = active_policy.policy, decision_point.store.now()
    principal = context.principal(policy)
    refusal = active_policy.invalid or context.invalid or principal.refusal
    if refusal:
        raise Rejection(403, refusal.decision.reason, refusal.decision.detail, [NO_RETRY])
    shared = {"object": "model", "type": "model", "created": 0, "created_at": format_time(0), "owned_by": "shutgate"}
    names = [
        name for name in sorted(policy.rules.routes) if evaluate_route(policy, principal, name, now).outcome == "allow"
    ]
    listed = [{"id": name, "display_name": name, **shared} for name in names]
    name = path.removeprefix(f"{MODELS_PATH}/")
    if path == MODELS_PATH:
        ends = {"has_more": False, "first_id": min(names, default=None), "last_id": max(names, default=None)}
        await request.respond_json(200, {"object": "list", "data": listed, **ends})
    elif name in names:
        await request.respond_json(200, listed[names.index(name)])
    else:
        raise Rejection(404, "route_not_allowed", "That is not a route granted to this caller.")
