"""`run.authorize` for any language, as the evaluation endpoint of AuthZEN 1.0."""

from shutgate.policy.values import Json
from shutgate.server.endpoint import Endpoint
from shutgate.server.http.exchange import Headers
from shutgate.server.request import MAX_CALL_BYTES, TEXT, Rejection, Request, bad_request

_EVALUATION = "/access/v1/evaluation"
_DISCOVERY = "/.well-known/authzen-configuration"


class AuthZen(Endpoint):
    paths = (_EVALUATION, _DISCOVERY)

    async def answer(self, request: Request) -> None:
        if request.path == _DISCOVERY:
            return await _describe(request)
        request.expect("POST")
        context, decision_point = await self.worker.sign_in.agent(request), self.worker.decision_point
        tool = "unreadable"
        try:
            request.expect_json()
            evaluation = _as_object(await request.json(MAX_CALL_BYTES))
            tool = _tool(evaluation)
            _check_subject(evaluation)
            arguments = _arguments(evaluation)
        except Rejection as rejection:
            await decision_point.aauthorize(context, tool, problem=rejection.message)
            raise
        problem = None if evaluation["resource"]["type"] == "tool" else "The `type` of the resource must be `tool`."
        decision = (await decision_point.aauthorize(context, tool, arguments, problem=problem)).decision
        answer = {"decision": decision.outcome == "allow", "context": decision}
        return await request.respond_json(200, answer, _echo(request))

    async def reject(self, request: Request, rejection: Rejection) -> None:
        await request.respond(rejection.status, rejection.message.encode(), (TEXT, *rejection.headers, *_echo(request)))


async def _describe(request: Request) -> None:
    request.expect("GET", "HEAD")
    scheme = "https" if request.headers.get(b"x-forwarded-proto") == b"https" else "http"
    base = f"{scheme}://{request.header(b'host')}"
    document = {"policy_decision_point": base, "access_evaluation_endpoint": base + _EVALUATION}
    await request.respond_json(200, document, _echo(request))


def _echo(request: Request) -> Headers:
    request_id = request.headers.get(b"x-request-id")
    return () if request_id is None else ((b"x-request-id", request_id),)


def _as_object(evaluation: Json) -> dict[str, Json]:
    if type(evaluation) is not dict:
        raise bad_request("The body must be one JSON object.")
    return evaluation


def _tool(evaluation: dict[str, Json]) -> str:
    if not _has_type_and_id(evaluation.get("resource")):
        raise bad_request('The body needs a `resource`, such as {"type": "tool", "id": "kb.read"}.')
    tool: str = evaluation["resource"]["id"]
    return tool


def _check_subject(evaluation: dict[str, Json]) -> None:
    """AuthZEN requires a subject. Its content is ignored, since the token alone says who is calling."""
    if not _has_type_and_id(evaluation.get("subject")):
        raise bad_request('The body needs a `subject`, such as {"type": "agent", "id": "support-bot"}.')


def _has_type_and_id(entity: Json) -> bool:
    return type(entity) is dict and type(entity.get("type")) is str and type(entity.get("id")) is str


def _arguments(evaluation: dict[str, Json]) -> Json:
    """AuthZEN ignores unknown fields. But arguments in the wrong place would pass unjudged, so those are refused."""
    action, resource = evaluation.get("action"), evaluation["resource"]
    properties = (action.get("properties") or {}) if type(action) is dict else None
    if type(properties) is not dict:
        raise bad_request('The body needs an `action`, such as {"name": "call", "properties": {"arguments": {}}}.')
    elsewhere = (evaluation, action, resource, resource.get("properties"), evaluation.get("context"))
    misplaced = any(type(place) is dict and ("arguments" in place or "args" in place) for place in elsewhere)
    if misplaced or (properties and "arguments" not in properties):
        raise bad_request("The tool's arguments belong in `action.properties.arguments`.")
    return properties.get("arguments")
