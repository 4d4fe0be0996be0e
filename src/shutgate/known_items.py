"""What the ids in a model's reply stood for. The store keeps this, and the readers of the model APIs use it."""

from typing import Literal

from msgspec import Struct

# A `refusal` is a message that the gate wrote in place of a call, or beside one.
ItemKind = Literal["call", "refusal", "reasoning", "compaction", "other"]


class KnownItem(Struct, frozen=True):
    """Part of an earlier reply that the gate passed on or wrote."""

    kind: ItemKind
    text: str | None = None  # of a refusal
