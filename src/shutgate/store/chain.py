"""The hash chain. It is part of the store's format."""

from hashlib import sha256

GENESIS = (0, bytes(32))  # the seq and hash that come before a chain's first record


def link(previous_seq: int, previous_hash: bytes, body: bytes) -> bytes:
    return sha256(b"%b%d\n%b" % (previous_hash, previous_seq, body)).digest()
