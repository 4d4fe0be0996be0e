"""What a request's headers say about the program that will run the reply's tool calls."""

from msgspec import Struct

# How the `User-Agent` of each coding agent starts.
_USER_AGENTS = {"claude-cli/": "claude", "codex_": "codex", "codex-": "codex"}
_ANTHROPIC_TOOL_RUNNER = "BetaToolRunner"


class Client(Struct, frozen=True):
    coding_agent: str | None = None  # whose built-in tools the request declares, if it is one that hooks know
    marks_every_error: bool = False  # so a result that has no mark is a success


UNKNOWN_CLIENT = Client()


def identify_client(user_agent: str | None, sdk_helpers: str | None) -> Client:
    """`sdk_helpers` is the header `X-Stainless-Helper`, in which Anthropic's SDK names its helpers."""
    for start, name in _USER_AGENTS.items():
        if user_agent and user_agent.startswith(start):
            return Client(name, marks_every_error=name == "claude")
    if sdk_helpers and _ANTHROPIC_TOOL_RUNNER in sdk_helpers:
        return Client(marks_every_error=True)
    return UNKNOWN_CLIENT
