"""Turns a model's name for a tool, and its call of that tool, into the policy's. Nothing is decided here."""

from weakref import WeakKeyDictionary

from shutgate.builtin_tools import CLIENT_TOOLS
from shutgate.builtin_tools.base import UnreadableCall
from shutgate.builtin_tools.names import is_mcp_name, policy_name
from shutgate.builtin_tools.translation import TranslatedCall, translate
from shutgate.caches import remember
from shutgate.llm.tool_format import ToolName
from shutgate.policy.compiled import CompiledPolicy
from shutgate.policy.identity import is_name
from shutgate.policy.values import Arguments

_USUAL_MCP_NAMING = "claude"  # `mcp__SERVER__TOOL`, which other clients have copied
_MAX_CACHED_NAMES = 4096
_cached_names: WeakKeyDictionary[CompiledPolicy, dict[tuple[str, str], str | None]] = WeakKeyDictionary()


class ToolNames:
    """An alias comes first, then the names of a coding agent or of MCP. Any other name stands for itself."""

    def __init__(self, policy: CompiledPolicy, aliases: dict[str, str], client: str | None) -> None:
        self._policy = policy
        self._aliases = aliases
        self._client = client

    def tool(self, name: ToolName) -> str | None:
        """None if the name could be read in two ways, or is no name at all."""
        spelt = self._spelt(name)
        if not is_name(spelt):
            return None
        client = self._client_for(spelt)
        if client is None:
            return self._aliases.get(spelt, spelt)
        # Reading an MCP name searches the whole policy, and a request may declare hundreds.
        cached = _cached_names.setdefault(self._policy, {})
        if (client, spelt) in cached:
            return cached.get((client, spelt))
        try:
            tool = policy_name(CLIENT_TOOLS[client], spelt, self._policy)
        except UnreadableCall:
            tool = None
        return remember(cached, (client, spelt), tool, _MAX_CACHED_NAMES)

    def call(self, name: ToolName, args: Arguments) -> TranslatedCall:
        """The gateway does not know the caller's working folder."""
        spelt = self._spelt(name)
        client = self._client_for(spelt)
        if client is None:
            return TranslatedCall(self._aliases.get(spelt, spelt), args)
        return translate(client, spelt, args, self._policy, cwd=None)

    @property
    def client_heeds_namespaces(self) -> bool:
        """Codex finds a tool by its namespace too, and has tools that it does not declare until they are sought."""
        return self._client == "codex"

    def _client_for(self, spelt: str) -> str | None:
        if spelt in self._aliases:
            return None
        if self._client is None and is_mcp_name(CLIENT_TOOLS[_USUAL_MCP_NAMING], spelt):
            return _USUAL_MCP_NAMING
        return self._client

    def _spelt(self, name: ToolName) -> str:
        """Codex puts each MCP server's tools in a namespace, and its own in `functions`."""
        if name.namespace and name.namespace.startswith("mcp__"):
            return f"{name.namespace.removesuffix('__')}__{name.name}"
        if self._client == "codex" and name.namespace == "functions":
            return name.name
        return str(name)
