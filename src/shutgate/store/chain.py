"""The hash chain. It is part of the store's format."""

from hashlib import sha256

Head = tuple[int, bytes]  # a record's seq and hash
GENESIS = (0, bytes(32))  # what comes before a chain's first record


def link(previous_seq: int, previous_hash: bytes, body: bytes) -> bytes:
    return sha256(b"%b%d\n%b" % (previous_hash, previous_seq, body)).digest()
