"""The ids in models' replies that callers were given. They tell which run a later request's conversation belongs to."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from shutgate.known_items import KnownItem
from shutgate.state.labels import Read
from shutgate.store import Transaction

_KEPT_SECONDS = 30 * 86400  # as long as OpenAI keeps an item that a request may refer to
_KEYS_IN_A_QUERY = 500


class ReplyItem(Struct, frozen=True):
    item: KnownItem
    run_id: str
    is_named: bool  # whether the caller named that run
    tool: str | None = None  # of a call, as the policy names it
    is_random: bool = False  # the gate made this id up, so no model can guess it
    provider_id: str | None = None  # the id that a random one stands for
    stands_alone: bool = False  # the provider's id is all that a request may hold of this part of the conversation

    @property
    def joins_run(self) -> bool:
        """Whether a request that has this id in one of its fields goes on with the item's run."""
        return self.is_random or self.stands_alone


class FoundItem(Struct, frozen=True):
    stored: ReplyItem
    is_open: bool  # it is a call whose result has not been recorded


_decode = msgspec.json.Decoder(ReplyItem).decode


def find(query: Read, keys: Sequence[bytes]) -> dict[bytes, FoundItem]:
    found = {}
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        some = keys[start : start + _KEYS_IN_A_QUERY]
        sql = (
            "SELECT reply_items.key, reply_items.body, open_calls.expires FROM reply_items"
            " LEFT JOIN open_calls ON open_calls.key = reply_items.key"
            f" WHERE reply_items.key IN ({', '.join('?' * len(some))})"
        )
        for key, body, open_until in query(sql, some):
            found[bytes(key)] = FoundItem(_decode(body), open_until is not None)
    return found


def add(tx: Transaction, key: bytes, item: ReplyItem) -> bool:
    """Stores the item, unless its key is taken. Returns whether it did."""
    tx.lock(key)
    return tx.execute("INSERT INTO reply_items VALUES (?, ?, ?) ON CONFLICT DO NOTHING", _row(tx, key, item)) == 1


def add_random(tx: Transaction, key: bytes, item: ReplyItem) -> None:
    """For the key of a random id. In the unlikely case that it is taken, the transaction fails."""
    tx.insert_at_commit("reply_items", _row(tx, key, item))


def _row(tx: Transaction, key: bytes, item: ReplyItem) -> tuple[bytes, float, str]:
    return key, tx.now + _KEPT_SECONDS, msgspec.json.encode(item).decode()


def overwrite(tx: Transaction, key: bytes, item: ReplyItem) -> None:
    tx.execute("UPDATE reply_items SET body = ? WHERE key = ?", (msgspec.json.encode(item).decode(), key))


def forget_ended(tx: Transaction, passed: float) -> None:
    tx.execute("DELETE FROM reply_items WHERE expires < ?", (passed,))
