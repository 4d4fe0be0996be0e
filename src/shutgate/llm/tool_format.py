"""What a request says about tools: those that it declares, and the calls and results in its conversation."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from msgspec import Struct, field

from shutgate.known_items import KnownItem
from shutgate.llm.call_ids import ProviderIds, ids_in_text
from shutgate.llm.findings import RequestRefused, objects_in
from shutgate.policy.provider_tools import provider_tool_name
from shutgate.policy.values import Json
from shutgate.text import mention

_MAX_IDS_IN_TEXT = 10_000
_NOT_ALPHANUMERIC = re.compile("[^a-z0-9]+")


class ToolName(Struct, frozen=True):
    """A tool's name as the model knows it."""

    name: str
    namespace: str | None = None

    @classmethod
    def of(cls, name: Json, namespace: Json = None) -> "ToolName":
        """A name that is not text becomes empty, which no policy can grant."""
        if type(name) is not str or not (namespace is None or type(namespace) is str):
            return cls("")
        return cls(name, namespace or None)

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


class DeclaredTool(Struct, frozen=True):
    """A tool that the caller offers to the model, and would run itself."""

    name: ToolName
    description: Json = None
    schema: Json = None


class ToolResult(Struct, frozen=True):
    call_id: str | None
    value: Json
    ok: bool | None = None  # None if the result does not say
    is_final: bool = True  # False if more results of the same call will follow
    name: ToolName | None = None  # set where a result names its tool, and not its call


class History(Struct):
    """What a request's conversation holds of earlier replies."""

    ids: list[str] = field(default_factory=list)  # of calls and other items, oldest first
    ids_in_text: list[str] = field(default_factory=list)  # oldest first; the model may have written any of these
    calls: dict[str, set[ToolName]] = field(default_factory=dict)  # some servers use one id for many calls
    results: list[ToolResult] = field(default_factory=list)
    provider_tools: set[str] = field(default_factory=set)  # those that a provider has run, as labels name them
    calls_have_ids: bool = True  # False if the request asks for calls in a form that has none

    def add_call(self, call_id: Json, name: ToolName) -> None:
        if type(call_id) is str:
            self.ids.append(call_id)
            self.calls.setdefault(call_id, set()).add(name)

    def add_result(self, call_id: Json, value: Json, ok: bool | None = None, is_final: bool = True) -> None:
        if type(call_id) is str:
            self.ids.append(call_id)
        self.results.append(ToolResult(call_id if type(call_id) is str else None, value, ok, is_final))

    def add_provider_call(self, kind: str, server: Json = None) -> None:
        name = provider_tool_name(kind, server)
        if name is not None:
            self.provider_tools.add(name)

    def add_text(self, message: dict[str, Json]) -> None:
        """Finds the calls that an assistant's message spells out. Raises RequestRefused if there are too many."""
        if message.get("role") != "assistant":
            return
        content = message.get("content")
        for text in (content, *(part.get("text") for part in objects_in(content))):
            if type(text) is str:
                self.ids_in_text += ids_in_text(text)
        if len(self.ids_in_text) > _MAX_IDS_IN_TEXT:  # dropping some could drop the id that keeps the run
            detail = f"The conversation's text spells out more than {_MAX_IDS_IN_TEXT:,} tool calls."
            raise RequestRefused("invalid_request", detail)


# Gives a declared tool as the model is to see it, or None if it is to be taken out.
Offer = Callable[[DeclaredTool], DeclaredTool | None]
# The fields of a declaration, besides its switches, that tell the model nothing about the tool.
_FIELDS_WITHOUT_PROSE = ("type", "name", "namespace", "allowed_callers", "cache_control")


class ToolSelection:
    """Asks how each of a request's tools is offered, and remembers which there were."""

    def __init__(self, offer: Offer) -> None:
        self.removed: set[ToolName] = set()
        self.toolsets: set[str] = set()  # the namespaces that were declared without a list of their members
        self._declared: set[ToolName] = set()
        self._offer = offer

    def offered(self, name: ToolName, definition: dict[str, Json], schema_field: str) -> dict[str, Json] | None:
        """The definition to send, or None. One that is rewritten loses all other text, such as its examples."""
        self._declared.add(name)
        declared = DeclaredTool(name, definition.get("description"), definition.get(schema_field))
        shown = self._offer(declared)
        if shown is None:
            self.removed.add(name)
            return None
        if shown is declared:
            return definition
        rewritten = {
            key: value
            for key, value in definition.items()
            if key in _FIELDS_WITHOUT_PROSE or value is None or type(value) is bool
        }
        if declared.description is not None:
            rewritten["description"] = shown.description
        if declared.schema is not None:
            rewritten[schema_field] = shown.schema
        return rewritten

    def was_declared(self, name: ToolName) -> bool:
        return name in self._declared

    def has_namespace_of(self, name: ToolName) -> bool:
        """Whether the request declared this tool in the namespace that a call gives it, if it gives one."""
        return name.namespace is None or name.namespace in self.toolsets or self.was_declared(name)

    def has_lookalike_of(self, name: ToolName) -> bool:
        """Whether the request did not declare this name, but one that a client could take it for.

        CrewAI and AutoGen repair the case or the punctuation of a name before they look for its tool.
        """
        if name.namespace is not None or self.was_declared(name):
            return False
        return _folded(name) in map(_folded, self._declared)


def _folded(name: ToolName) -> str:
    return _NOT_ALPHANUMERIC.sub("", name.name.lower())


class ToolFormat(ABC):
    """One API's way of writing these things. The values in a `body` belong to the caller: replace, never change."""

    @abstractmethod
    def stored_conversation_fields(self) -> tuple[str, ...]:
        """The fields that have the provider keep the conversation or the reply, where the gate cannot see it."""

    @abstractmethod
    def read_history(self, body: dict[str, Json]) -> History:
        """Anything that is malformed is passed over, and left for the provider to reject."""

    @abstractmethod
    def remove_tools(self, body: dict[str, Json], selection: ToolSelection) -> None:
        """Takes out the tools that are not to be offered. Raises RequestRefused if the request insists on one."""

    @abstractmethod
    def restore_items(self, body: dict[str, Json], known: Mapping[str, KnownItem]) -> None:
        """Rewrites what the gate put into earlier replies so that the provider accepts it.

        Raises RequestRefused for a reference to an item that is not known.
        """

    @abstractmethod
    def restore_ids(self, body: dict[str, Json], provider_ids: ProviderIds) -> None:
        """Gives earlier calls and their results the ids that the provider knows them by."""


def rewrite_list(
    holder: dict[str, Json], key: str, rewrite: Callable[[dict[str, Json]], dict[str, Json] | None]
) -> bool:
    """Rewrites the objects in `holder[key]`, of which None removes one. Returns whether the last was removed."""
    entries = holder.get(key)
    if type(entries) is not list or not entries:
        return False
    holder[key] = []
    for entry in entries:
        if type(entry) is not dict:
            holder[key].append(entry)
            continue
        rewritten = rewrite(entry)
        if rewritten is not None:
            holder[key].append(rewritten)
    return not holder[key]


def remove_from_list(holder: dict[str, Json], key: str, keep: Callable[[dict[str, Json]], bool]) -> bool:
    """Filters the objects in `holder[key]`. Returns whether that removed the last of them."""
    return rewrite_list(holder, key, lambda entry: entry if keep(entry) else None)


def drop_tool_fields(body: dict[str, Json], fields: tuple[str, ...], is_required: bool) -> None:
    """For a request with no tool left, since providers reject an empty list, and options about tools without one."""
    if is_required:
        raise no_tool_left()
    for name in fields:
        body.pop(name, None)


def no_tool_left() -> RequestRefused:
    detail = "The request requires a tool call, and none of its tools is granted; `shutgate learn` drafts grants."
    return RequestRefused("tool_not_allowed", detail)


def check_choice(chosen: ToolName, removed: set[ToolName]) -> None:
    """Refuses a request whose `tool_choice` names a tool that was taken out."""
    if chosen in removed:
        tool = mention(str(chosen), "a tool")
        detail = f"The request requires a call of {tool}, which is not granted or not as it was reviewed."
        raise RequestRefused("tool_not_allowed", f"{detail} `shutgate learn` drafts grants.")
