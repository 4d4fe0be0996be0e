"""A model request, as the caller made it and as one route sends it."""

import re

from msgspec import Struct

from shutgate.llm import aggregators, apis, vertex
from shutgate.llm.apis.base import ModelApi
from shutgate.llm.findings import RequestFindings, RequestRefused
from shutgate.llm.inspection import inspect_request
from shutgate.policy.model import Provider, Route, Rules
from shutgate.policy.values import Json, encode_json, json_fault, parse_json

MAX_REQUEST_BYTES = 32 * 2**20
_LONG_CONTEXT_TOKENS = 1_000_000
# Quotes inside a JSON string are escaped, so this finds only a real field, at any depth.
_TTL_FIELD = b'"ttl":"'
_LONG_TTL_FIELD = re.compile(_TTL_FIELD + rb'(?!5m"|30m")')


class ModelRequest(Struct, frozen=True, gc=False):
    """A request as the caller made it. Nobody else holds `body`, and nothing changes it."""

    api: ModelApi
    route: str
    body: dict[str, Json]
    version: str | None = None  # the `anthropic-version` header
    betas: str | None = None  # the `anthropic-beta` header
    item_tokens: dict[str, int] | None = None  # the sizes of the stored items that it gives by id, where they are known


class OutgoingRequest(Struct, gc=False):
    """A request as the provider gets it, with the most tokens that it can use."""

    body: bytes
    headers: dict[str, str]
    streams: bool
    input_tokens: int  # of one call of the model, apart from hidden input
    output_tokens: int | None  # of all its calls of the model; None if the route has no cap
    findings: RequestFindings
    may_write_cache: bool
    long_cache: bool  # it asks for a cache that lasts an hour or more


def read_body(data: bytes) -> tuple[dict[str, Json], str | None]:
    """A request's fields, or no fields and what is wrong with it."""
    if len(data) > MAX_REQUEST_BYTES:
        return {}, f"The request is over {MAX_REQUEST_BYTES} bytes."
    try:
        return as_fields(parse_json(data))
    except ValueError as error:
        return {}, f"The request is not strict JSON: {json_fault(error)}."


def as_fields(body: Json) -> tuple[dict[str, Json], str | None]:
    """As `read_body`, for a request that has been parsed."""
    return (body, None) if type(body) is dict else ({}, "The request must be a JSON object.")


def usual_api(rules: Rules, name: object, body: dict[str, Json]) -> ModelApi:
    """The API that a request is for, when its caller has not said."""
    route = rules.routes.get(name) if type(name) is str else None
    provider = rules.providers.get(route.provider) if route else None
    if provider and provider.api == apis.MESSAGES.provider_api:
        return apis.MESSAGES
    return apis.CHAT if "messages" in body else apis.RESPONSES


def prepare(request: ModelRequest, route: Route, provider: Provider, metered: bool) -> OutgoingRequest:
    """Raises RequestRefused if the request is malformed. What the route does not permit is in the `findings`."""
    api = request.api
    if api.provider_api != provider.api:
        detail = f"This route speaks the {provider.api} API, and requests are not translated; use its own endpoint."
        raise RequestRefused("invalid_request", detail)
    body = _with_pinned_fields(request, route)
    streams = body.get("stream")
    if streams is not None and type(streams) is not bool:
        raise RequestRefused("invalid_request", "`stream` must be true or false.")
    if streams and api.meter_type is None:
        raise RequestRefused("invalid_request", f"`/v1{api.path}` does not stream; remove `stream`.")
    findings = RequestFindings(route, metered, request.item_tokens)
    inspect_request(api, body, findings)
    output_tokens = api.finish_request(body, provider, findings)
    headers = api.passed_headers(request.version, request.betas, findings)
    if _has_long_context_beta(headers, provider):
        findings.least_context_window = _LONG_CONTEXT_TOKENS
    if findings.has_file:
        aggregators.keep_files_from_parsers(body, route, provider)
    if vertex.serves_claude(provider):
        vertex.adapt_body(api, body, headers["anthropic-version"])
    data = encode_json(body)
    return OutgoingRequest(
        data,
        headers,
        bool(streams),
        len(data) - findings.media_bytes + findings.added_tokens,
        output_tokens,
        findings,
        api.may_write_cache(data),
        _asks_for_long_cache(data),
    )


def _asks_for_long_cache(body: bytes) -> bool:
    """Most bodies name no lifetime at all, which `rfind` shows in a third of the time that `in` or a pattern takes."""
    return body.rfind(_TTL_FIELD) >= 0 and _LONG_TTL_FIELD.search(body) is not None


def _has_long_context_beta(passed_headers: dict[str, str], provider: Provider) -> bool:
    """The provider's own `headers` may ask for it too. One that is a secret is not read yet, and so may be anything."""
    values = [value for name, value in provider.headers.items() if name.lower() == "anthropic-beta"]
    values.append(passed_headers.get("anthropic-beta", ""))
    return any(not isinstance(value, str) or "context-1m" in value for value in values)


def _with_pinned_fields(request: ModelRequest, route: Route) -> dict[str, Json]:
    """A field that is pinned to null is left out."""
    body = {**request.body, "model": route.model}
    for name, value in route.set_fields.items():
        if value is None or name in request.api.inapplicable_pins:
            body.pop(name, None)
        else:
            body[name] = value
    return body
