"""Makes and releases reservations, which set money aside for a job's calls."""

from shutgate.gate.budget_reservation import DEFAULT_TTL_SECONDS, BudgetReservation, release_for
from shutgate.gate.context import RunContext
from shutgate.gate.decision_point import DecisionPoint
from shutgate.server.models.fields import read_fields
from shutgate.server.request import NO_RETRY, Rejection, Request
from shutgate.state.ledger.money import usd
from shutgate.store import StoreError
from shutgate.text import format_time, mention

RESERVATIONS_PATH = "/v1/reservations"
_FIELDS = {"route", "calls", "max_input_tokens", "ttl"}
_MAX_BODY_BYTES = 4096


async def reserve(decision_point: DecisionPoint, request: Request, context: RunContext) -> None:
    request.expect("POST")
    body, problem = await read_fields(request, _MAX_BODY_BYTES)
    unknown = body.keys() - _FIELDS
    if unknown:
        name = mention(min(unknown), "that")
        problem = f"A reservation takes route, calls, max_input_tokens and ttl, not {name}."
    job = BudgetReservation(
        decision_point,
        context,
        body.get("route", ""),
        body.get("calls", 0),
        max_input_tokens=body.get("max_input_tokens", -1),
        ttl_seconds=DEFAULT_TTL_SECONDS if body.get("ttl") is None else body["ttl"],
        outlives_process=True,
        problem=problem,
    )
    outcome = await job.authorize(blocking=False)
    if outcome.decision.outcome != "allow":
        status = 402 if outcome.lacks_money else 403
        raise Rejection(status, outcome.decision.reason, outcome.decision.detail, [NO_RETRY])
    held = {"id": job.id, "route": body["route"], "run_id": context.id, "usd": usd(job.nanousd)}
    await request.respond_json(201, {**held, "expires": format_time(job.ends or 0)})


async def release(decision_point: DecisionPoint, request: Request, context: RunContext) -> None:
    request.expect("DELETE")
    name = request.path.removeprefix(f"{RESERVATIONS_PATH}/")
    try:
        work = release_for(context.caller.agent or "", name)
        ended = await decision_point.store.awrite(work, keep=True) if name.isidentifier() else None
    except StoreError as error:
        denial = decision_point.unavailable(error)
        raise Rejection(503, denial.reason, denial.detail) from None
    if not ended:
        raise Rejection(404, "not_found", "This agent has no such reservation; it may have expired.")
    await request.respond_json(200, {"id": name, "released_usd": usd(ended.amount)})
