"""Reads the body of a model request or a reservation."""

from shutgate.llm.requests import as_fields
from shutgate.policy.values import Json
from shutgate.server.request import NotJson, Request

_MAX_REQUEST_VALUES = 150_000  # The 300,000 token ids that OpenAI embeds in one request count as 100,000.


async def read_fields(request: Request, max_bytes: int) -> tuple[dict[str, Json], str | None]:
    """A request's fields, or no fields and what is wrong with it. The gate then denies it, and records that."""
    try:
        return as_fields(await request.json(max_bytes, _MAX_REQUEST_VALUES, is_tool_call=False))
    except NotJson as error:
        return {}, error.message
