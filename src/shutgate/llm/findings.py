"""What is found in a request as it is read: what its route does not permit, and what it costs beyond its bytes."""

import time
from collections.abc import Mapping
from enum import Enum, auto

from shutgate.llm import media
from shutgate.policy.decision import Reason
from shutgate.policy.model import Route
from shutgate.policy.provider_tools import provider_tool_name
from shutgate.policy.values import Json, encode_json

# The input that providers add to a request's own bytes, in tokens.
TEMPLATE_TOKENS = 128
TOOL_USE_TOKENS = 1024
PREDEFINED_TOOL_TOKENS = 8192


class RequestRefused(Exception):
    """The request may not go on the route. The message holds none of the request's values."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class ToolKind(Enum):
    OWN = auto()  # defined and run by the caller
    PREDEFINED = auto()  # defined by the provider, and run by the caller
    HOSTED = auto()  # run by the provider or a third party, for no more than the tokens that it brings in
    HOSTED_FOR_A_FEE = auto()  # billed by the use or the hour, or in a way that is not known


class RequestFindings:
    """Fields are named as `allow_fields` names them. A dict with no values is a set that keeps its order."""

    def __init__(self, route: Route, metered: bool, item_tokens: Mapping[str, int] | None = None) -> None:
        self.route = route
        self.metered = metered
        self.refused: dict[str, None] = {}  # the fields that the route does not permit
        self.unbounded: dict[str, None] = {}  # the fields whose cost nothing limits
        self.repricing: str | None = None  # what changes the rates
        self.hidden_input: str | None = None  # what brings in input that the request does not show
        self.has_unknown_content = False
        self.has_file = False
        self.hosted_tools: dict[str, None] = {}  # the fields that have the provider call the model again
        self.provider_tools: set[str] = set()  # the tools that the provider runs, as labels name them
        self.model_calls = 1  # at most
        self.compacts = False  # an item asks for the conversation to be summarised
        self.choices = 1
        self.least_context_window = 0  # a beta can make it larger than is published
        self.added_tokens = TEMPLATE_TOKENS
        self.media_bytes = 0  # of images and files, which are not read as text
        self.named_tools: dict[str, Json] = {}
        self._item_tokens = item_tokens or {}
        self._tool_sizes: dict[str, int] = {}
        self._pdf_deadline: float | None = None

    def add_provider_tool(self, kind: str, server: Json = None) -> None:
        name = provider_tool_name(kind, server)
        if name is not None:
            self.provider_tools.add(name)

    def require_permission(self, name: str) -> None:
        if name not in self.route.allow_fields:
            self.refused[name] = None

    def add_image(self, encoded: Json) -> None:
        """Counts an image that is given as a data URL or in base64. None stands for one given by URL or id."""
        model = self.route.model
        if type(encoded) is str:
            self.media_bytes += len(encoded)
            self.added_tokens += media.image_tokens(model, media.image_size(encoded) if self.metered else None)
        elif media.takes_only_images(model):
            self.added_tokens += media.image_tokens(model, None)
        else:
            self.hidden_input = "an image given by URL or id"

    def add_image_url(self, url: Json) -> None:
        if type(url) is not str or not url.startswith("data:"):
            self.add_image(None)
        elif url.startswith("data:image/"):
            self.add_image(url)
        else:  # some servers take any kind of file here
            self.add_file(url)

    def add_file(self, encoded: Json) -> None:
        """Counts a file that is given as a data URL or in base64. Only a PDF can be measured."""
        self.has_file = True
        tokens = None
        if type(encoded) is str:
            self.media_bytes += len(encoded)
            if self.metered:
                self._pdf_deadline = self._pdf_deadline or time.thread_time() + media.MAX_PDF_CPU_SECONDS
                tokens = media.pdf_tokens(self.route.model, encoded, self._pdf_deadline)
        if tokens is None:
            self.hidden_input = "a file that cannot be measured"
        else:
            self.added_tokens += tokens

    def add_audio(self) -> None:
        self.hidden_input = self.repricing = "audio"

    def add_stored_item(self, item_id: Json) -> None:
        """Counts an item that is given by its id alone. Its size is known only if it came in a metered reply."""
        if type(item_id) is str and item_id in self._item_tokens:
            self.added_tokens += self._item_tokens[item_id]
        else:
            self.hidden_input = "a reference to a stored item whose size is not known"

    def add_tool_reference(self, name: Json) -> None:
        """The provider replaces a reference with the tool's whole definition."""
        if type(name) is str and name in self.named_tools:
            if name not in self._tool_sizes:
                self._tool_sizes[name] = len(encode_json(self.named_tools[name]))
            self.added_tokens += self._tool_sizes[name]

    def add_unknown_content(self) -> None:
        self.hidden_input = "content of an unknown kind"
        self.has_unknown_content = True


def whole_number(body: dict[str, Json], name: str, least: int, most: int = 10**9) -> int | None:
    """The value of a field, if it is given. Anything that a server might read in another way is refused."""
    value = body.get(name)
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise RequestRefused("invalid_request", f"`{name}` must be a whole number from {least} to {most}.")
    return value


def objects_in(value: Json) -> list[dict[str, Json]]:
    """The objects in a list, or the value itself if it is an object."""
    if type(value) is list:
        return [each for each in value if type(each) is dict]
    return [value] if type(value) is dict else []


def are_objects(values: list[Json]) -> bool:
    return set(map(type, values)) <= {dict}


def nested(value: Json, *names: str) -> Json:
    """The value at a path of fields, or None if there is none."""
    for name in names:
        value = value.get(name) if type(value) is dict else None
    return value


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())
