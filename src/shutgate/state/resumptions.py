"""Calls whose tool has paused to ask something. Each may go on once, without being counted or approved again."""

from shutgate.store import Transaction

_RESUMABLE_SECONDS = 3600


def leave(tx: Transaction, key: bytes, approval_id: str | None) -> None:
    update = "ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, approval_id = excluded.approval_id"
    row = (key, tx.now + _RESUMABLE_SECONDS, approval_id)
    tx.insert("resumptions", [row], update)


def take(tx: Transaction, key: bytes) -> tuple[bool, str | None]:
    """Whether such a call was paused, and the approval that had released it."""
    tx.lock(key)
    for (approval_id,) in tx.rows("SELECT approval_id FROM resumptions WHERE key = ? AND expires > ?", (key, tx.now)):
        tx.execute_many("DELETE FROM resumptions WHERE key = ?", [(key,)])
        return True, approval_id
    return False, None


def forget_ended(tx: Transaction, passed: float) -> None:
    tx.execute("DELETE FROM resumptions WHERE expires < ?", (passed,))
