"""The most input tokens that a part of an earlier reply can become, when a request gives it by its id."""

from collections.abc import Mapping, Sequence

from shutgate.store import Store, Transaction

_KEPT_SECONDS = 30 * 86400  # as long as OpenAI keeps an item that a request may refer to
_KEYS_IN_A_QUERY = 500


def remember(tx: Transaction, tokens_by_key: Mapping[bytes, int]) -> None:
    """Some servers use one id for many items, so the largest size stands."""
    larger = "CASE WHEN excluded.tokens > item_sizes.tokens THEN excluded.tokens ELSE item_sizes.tokens END"
    upsert = f"ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, tokens = {larger}"
    rows = [(key, tx.now + _KEPT_SECONDS, tokens) for key, tokens in tokens_by_key.items()]
    tx.insert("item_sizes", rows, upsert)


def find(store: Store, keys: Sequence[bytes]) -> dict[bytes, int]:
    found: dict[bytes, int] = {}
    for start in range(0, len(keys), _KEYS_IN_A_QUERY):
        some = keys[start : start + _KEYS_IN_A_QUERY]
        sql = f"SELECT key, tokens FROM item_sizes WHERE key IN ({', '.join('?' * len(some))})"
        found |= {bytes(key): int(tokens) for key, tokens in store.read(sql, some)}
    return found


def forget_ended(tx: Transaction, passed: float) -> None:
    tx.execute("DELETE FROM item_sizes WHERE expires < ?", (passed,))
