"""What a run has seen and sent, for `seen_in`. Only keyed digests are stored.

These are read outside the decision's transaction. That is safe, since a value that has not been stored yet only denies.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice

from msgspec import Struct

from shutgate.audit.records import RecordHeader
from shutgate.policy import words
from shutgate.policy.conditions.base import REQUEST, ValueSource
from shutgate.policy.values import Arguments, Json, canonical, encode_json, parse_json
from shutgate.state.labels import Read
from shutgate.store import Transaction

MAX_REQUEST_WORDS = 20_000  # of one request; later words are not kept
MAX_RESULT_VALUES = 10_000  # of one field of one result; later values are not kept
MAX_VALUE_LENGTH = 4096
MAX_SENT_TOKENS = 200_000  # of a labelled run's calls together; past this, no further result vouches for anything
_MAX_ROWS_READ = 1000  # of one source in one run, newest first
_KEPT_SECONDS = 30 * 86400
_DIGEST_BYTES = 10
_POSITION_BYTES = 2
_SENT = "sent"
_TOO_MUCH_SENT = b""

Digest = Callable[[bytes], bytes]


class SeenBatch(Struct, frozen=True):
    """Digests to store for one run."""

    kind: str
    digests: bytes


# What a labelled call leaves while no `seen_in` names a result. Should one come to, nobody can tell what was sent.
SENT_UNWATCHED = SeenBatch(_SENT, _TOO_MUCH_SENT)


class ResultValue(Struct, frozen=True):
    """One value of a result, which is stored only if the run did not send all of its tokens first."""

    digest: bytes
    tokens: frozenset[bytes]


class ValueDigester:
    """Digests values with a key of the caller's own, so that nothing can be compared between callers."""

    def __init__(self, digest: Digest, header: RecordHeader) -> None:
        caller = encode_json((header.agent, header.tenant, header.user))
        self._keyed = blake2b(key=digest(b"seen " + caller), digest_size=_DIGEST_BYTES)

    def of(self, text: str) -> bytes:
        digest = self._keyed.copy()
        digest.update(text.encode(errors="backslashreplace"))
        return digest.digest()

    def request(self, text: str) -> SeenBatch:
        """Each spelling of each word, with the word's position."""
        entries = []
        for position, word in enumerate(text.split(maxsplit=MAX_REQUEST_WORDS)[:MAX_REQUEST_WORDS]):
            if len(word) <= MAX_VALUE_LENGTH:
                entries += [self.of(each) + position.to_bytes(_POSITION_BYTES) for each in words.spellings(word)]
        return SeenBatch(_kind(REQUEST), b"".join(sorted(entries)))

    def sent(self, arguments: Iterable[Arguments]) -> SeenBatch | None:
        tokens: set[str] = set()
        for value in (value for args in arguments for value in words.scalars(args)):
            tokens |= words.sent_tokens_of(value)
            if len(tokens) > MAX_SENT_TOKENS:
                return SeenBatch(_SENT, _TOO_MUCH_SENT)
        return SeenBatch(_SENT, b"".join(sorted(map(self.of, tokens)))) if tokens else None

    def result(self, result: object, source: ValueSource) -> list[ResultValue]:
        found, where = [], parse_json(source.where.encode()) if source.where else {}
        for value in islice(words.field_values(result, source.field, where), MAX_RESULT_VALUES):
            if type(value) is not str or len(value) <= MAX_VALUE_LENGTH:
                found.append(ResultValue(self.value(value), frozenset(map(self.of, words.tokens_of(value)))))
        return found

    def value(self, value: Json) -> bytes:
        return self.of(canonical(value).decode() if type(value) is not str else f'"{value}')


class SeenValues:
    """Answers `seen_in` for one call."""

    def __init__(self, query: Read, run_key: bytes, digester: ValueDigester) -> None:
        self._query = query
        self._run_key = run_key
        self._digester = digester
        self._requests: list[dict[bytes, set[int]]] | None = None
        self._results: dict[ValueSource, set[bytes]] = {}

    def has(self, source: ValueSource, value: Json) -> bool:
        if type(value) is str and len(value) > MAX_VALUE_LENGTH:
            return False
        if source == REQUEST:
            return self._is_in_request(value)
        if source not in self._results:
            self._results[source] = {each for digests in self._rows(source) for each in _split(digests, _DIGEST_BYTES)}
        return self._digester.value(value) in self._results[source]

    def _is_in_request(self, value: Json) -> bool:
        wanted = words.words_of(value)
        if wanted is None:
            return False
        if self._requests is None:
            self._requests = [_positions(digests) for digests in self._rows(REQUEST)]
        digests = [self._digester.of(word) for word in wanted]
        for positions in self._requests:
            for start in positions.get(digests[0], ()):
                if all(start + offset in positions.get(digest, ()) for offset, digest in enumerate(digests)):
                    return True
        return False

    def _rows(self, source: ValueSource) -> list[bytes]:
        sql = (
            f"SELECT digests FROM seen_values WHERE run_key = ? AND kind = ? ORDER BY since DESC LIMIT {_MAX_ROWS_READ}"
        )
        return [bytes(digests) for (digests,) in self._query(sql, (self._run_key, _kind(source)))]


def store(tx: Transaction, run_keys: Sequence[bytes], batch: SeenBatch) -> None:
    """Storing the same digests twice adds nothing."""
    batch_id = blake2b(batch.digests, digest_size=_DIGEST_BYTES).digest()
    rows = [(key, batch.kind, batch_id, tx.now, batch.digests) for key in run_keys]
    tx.insert("seen_values", rows, "ON CONFLICT DO NOTHING")


def store_result(
    tx: Transaction, run_key: bytes, label_keys: Sequence[bytes], source: ValueSource, values: list[ResultValue]
) -> None:
    """A result never vouches for a value that the labelled run itself sent first."""
    tx.lock(*label_keys)
    sent = _sent_tokens(tx, label_keys)
    if sent is None:
        return
    digests = {value.digest for value in values if not (sent and value.tokens <= sent)}
    if digests:
        store(tx, [run_key], SeenBatch(_kind(source), b"".join(sorted(digests))))


def copy_sent(tx: Transaction, from_keys: Sequence[bytes], to_keys: Sequence[bytes]) -> None:
    """For runs that take on other runs' labels: what those have sent counts as sent by these too."""
    for from_key in from_keys:
        others = [key for key in to_keys if key != from_key]
        if others:
            sql = "SELECT digests FROM seen_values WHERE run_key = ? AND kind = ?"
            for (digests,) in tx.rows(sql, (from_key, _SENT)):
                store(tx, others, SeenBatch(_SENT, bytes(digests)))


def forget_old(tx: Transaction, now: float) -> None:
    """Forgetting a request or a result can only deny. What a run has sent is kept, as its labels are."""
    tx.execute(f"DELETE FROM seen_values WHERE kind <> '{_SENT}' AND since < ?", (now - _KEPT_SECONDS,))


def _sent_tokens(tx: Transaction, label_keys: Sequence[bytes]) -> set[bytes] | None:
    """None if the run has sent too much to tell."""
    sent: set[bytes] = set()
    where = "FROM seen_values WHERE run_key = ? AND kind = ?"
    for key in label_keys:
        ((total, smallest),) = tx.rows(f"SELECT sum(length(digests)), min(length(digests)) {where}", (key, _SENT))
        if total is None:
            continue
        if total > MAX_SENT_TOKENS * _DIGEST_BYTES or smallest == len(_TOO_MUCH_SENT):
            return None
        for (digests,) in tx.rows(f"SELECT digests {where}", (key, _SENT)):
            sent.update(_split(bytes(digests), _DIGEST_BYTES))
    return sent


def _kind(source: ValueSource) -> str:
    return "request" if source == REQUEST else f"result {encode_json(tuple(source)).decode()}"


def _split(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


def _positions(entries: bytes) -> dict[bytes, set[int]]:
    positions: dict[bytes, set[int]] = {}
    for entry in _split(entries, _DIGEST_BYTES + _POSITION_BYTES):
        positions.setdefault(entry[:_DIGEST_BYTES], set()).add(int.from_bytes(entry[_DIGEST_BYTES:]))
    return positions
