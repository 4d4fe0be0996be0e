"""What a caller with no grant on a server gets. The server is not started, and its instructions are not shown."""

from shutgate.gate.context import RunContext
from shutgate.gate.keeper import Keeper
from shutgate.mcp.exchange import subject
from shutgate.mcp.headers import HANDSHAKE_VERSIONS
from shutgate.mcp.messages import METHOD_NOT_FOUND, Message, Params, answer, failure, refusal

NO_GRANT = "The policy grants this caller nothing on this server."


def has_business(keeper: Keeper, context: RunContext, server: str) -> bool:
    policy = keeper.watch.edition.policy
    return not context.invalid and policy.opens_server(server, context.access(policy), keeper.store.now())


def stand_in(request: Message) -> Message:
    """Greets in the server's place, so that the client connects, sees no tools, and learns of the first grant."""
    if request.method == "server/discover":  # which protocols the server speaks is unknown, and most have the handshake
        return failure(request.id, METHOD_NOT_FOUND, NO_GRANT)
    if request.method != "initialize":
        return answer(request.id, {})
    asked = request.arguments.get("protocolVersion")
    greeting: Params = {
        "protocolVersion": asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "shutgate", "version": "1"},
    }
    return answer(request.id, greeting)


async def turn_away(keeper: Keeper, context: RunContext, server: str, request: Message) -> Message:
    """Records the refusal of a caller that the policy does not accept, and gives the reply."""
    arguments = request.arguments.get("arguments")
    return refusal(request, (await keeper.aadmit(context, subject(server, request), arguments, feature=True)).decision)
