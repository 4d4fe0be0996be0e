"""Small named values that processes share, such as the policy last loaded."""

from shutgate.store import Store, Transaction

_SELECT = "SELECT value FROM facts WHERE name = ?"


def read(store: Store, name: str) -> str | None:
    return next((value for (value,) in store.read(_SELECT, (name,))), None)


def swap(tx: Transaction, name: str, value: str) -> str | None:
    """Sets a fact and returns what it was, so that only one process acts on a change."""
    tx.lock(name.encode())
    before = next((value for (value,) in tx.rows(_SELECT, (name,))), None)
    if before != value:
        sql = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        tx.execute(sql, (name, value))
    return before
