"""The ledger as one transaction sees it. Each row is read and written once, however many calls commit together."""

import msgspec
from msgspec import Struct

from shutgate.audit.records import RecordHeader
from shutgate.store import Transaction
from shutgate.store.errors import WriteConflict

_IDS_AT_ONCE = 32
_LOWEST_NANOUSD = -(10**18)


class Account(Struct, gc=False):
    provider: str
    balance: int = 0
    held: int = 0
    funded: int = 0
    warned: int = 0

    @property
    def available(self) -> int:
        return self.balance - self.held


class Hold(Struct, array_like=True, gc=False):
    """Money set aside: for a send in flight, or, with a `run_key`, for a run's sends to come."""

    id: str
    header: RecordHeader
    route: str
    provider: str
    prepaid: bool  # whether it is held against the provider's balance
    amount: int
    process: str | None  # with which it lapses
    counters: str = "[]"  # the counters of the `usd` limits that its amount is taken from
    run_key: bytes | None = None
    ends: float | None = None  # however long its process lives


read_hold = msgspec.json.Decoder(Hold).decode
_encode = msgspec.json.Encoder().encode


def write_hold(hold: Hold) -> str:
    return _encode(hold).decode()


def lock_key(provider: str) -> bytes:
    """One lock covers a provider's account and all its holds."""
    return b"ledger %b" % provider.encode()


class Ledger:
    """Get it with `tx.draft(Ledger)`."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._locked: set[str] = set()
        self._accounts: dict[str, Account] = {}
        self._reservations: dict[tuple[str, bytes], dict[str, Hold]] = {}
        self._added: dict[str, tuple[Hold, float]] = {}
        self._changed: dict[str, Hold] = {}
        self._removed: list[str] = []  # those that are yet to be deleted
        self._all_stored: dict[str, Hold] | None = None

    def lock(self, provider: str) -> None:
        if provider not in self._locked:
            self._locked.add(provider)
            self._tx.lock(lock_key(provider))

    def account(self, provider: str) -> Account:
        if provider not in self._accounts:
            self.lock(provider)
            rows = self._tx.rows("SELECT * FROM accounts WHERE provider = ?", (provider,))
            self._accounts[provider] = Account(*rows[0]) if rows else Account(provider)
        return self._accounts[provider]

    def add(self, hold: Hold, expires: float) -> None:
        self._added[hold.id] = hold, expires
        if hold.run_key:
            self.reservations(hold.provider, hold.run_key)[hold.id] = hold
        if hold.prepaid:
            self.account(hold.provider).held += hold.amount

    def remove(self, hold: Hold) -> bool:
        """Frees its money. Returns False if it had already lapsed."""
        self.lock(hold.provider)
        if not (self._added.pop(hold.id, None) or self._delete(hold)):
            return False
        if hold.run_key:
            self.reservations(hold.provider, hold.run_key).pop(hold.id, None)
        self._changed.pop(hold.id, None)
        if self._all_stored:
            self._all_stored.pop(hold.id, None)
        if hold.prepaid:
            self.account(hold.provider).held -= hold.amount
        return True

    def _delete(self, hold: Hold) -> bool:
        """A send's hold is taken to be still there, and deleted with the others. If one is not, all is done again."""
        if hold.run_key or self._tx.retrying:
            return bool(self._tx.execute("DELETE FROM holds WHERE id = ?", (hold.id,)))
        self._removed.append(hold.id)
        return True

    def stored(self, send: Hold) -> Hold | None:
        """A send's hold as it stands now, unless it has ended."""
        self.lock(send.provider)
        if send.id in self._removed:
            return None
        if send.id in self._changed:
            return self._changed[send.id]
        rows = self._tx.rows("SELECT body FROM holds WHERE id = ?", (send.id,))
        return read_hold(rows[0][0]) if rows else None

    def all_holds(self) -> list[Hold]:
        """Of every provider. It takes no lock, so it may guide a wait or a warning, but never allow a call."""
        if self._all_stored is None:
            removed = set(self._removed)
            rows = self._tx.rows("SELECT id, body FROM holds", ())
            self._all_stored = {name: read_hold(body) for name, body in rows if name not in removed}
        added = {name: hold for name, (hold, _) in self._added.items()}
        return list({**self._all_stored, **added, **self._changed}.values())

    def charge(self, provider: str, nanousd: int) -> Account:
        account = self.account(provider)
        account.balance = max(account.balance - nanousd, _LOWEST_NANOUSD)
        return account

    def reservations(self, provider: str, run_key: bytes) -> dict[str, Hold]:
        """A run's at one provider, by id."""
        if (provider, run_key) not in self._reservations:
            self.lock(provider)
            held = (
                read_hold(body) for (body,) in self._tx.rows("SELECT body FROM holds WHERE run_key = ?", (run_key,))
            )
            self._reservations[provider, run_key] = {hold.id: hold for hold in held if hold.provider == provider}
        return self._reservations[provider, run_key]

    def resize(self, hold: Hold, change: int) -> None:
        hold.amount += change
        self._changed[hold.id] = hold
        if hold.prepaid:
            self.account(hold.provider).held += change

    def save(self) -> None:
        tx = self._tx
        for start in range(0, len(self._removed), _IDS_AT_ONCE):
            ids = self._removed[start : start + _IDS_AT_ONCE]
            if tx.execute(f"DELETE FROM holds WHERE id IN ({', '.join('?' * len(ids))})", ids) != len(ids):
                raise WriteConflict
        for account in self._accounts.values():
            columns = "balance = excluded.balance, held = excluded.held, funded = excluded.funded"
            upsert = f"ON CONFLICT (provider) DO UPDATE SET {columns}, warned = excluded.warned"
            tx.insert("accounts", [msgspec.structs.astuple(account)], upsert)
        if self._added:
            rows = [(h.id, h.run_key, h.process, expires, write_hold(h)) for h, expires in self._added.values()]
            tx.insert("holds", rows)
        for hold in self._changed.values():
            tx.execute_many("UPDATE holds SET body = ? WHERE id = ?", [(write_hold(hold), hold.id)])
