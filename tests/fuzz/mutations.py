"""Damages good input at random. SHUTGATE_TEST_FUZZ_SECONDS makes each fuzzer go on that long, from a new seed."""

import os
import random
import re
import time

_SECONDS = float(os.environ.get("SHUTGATE_TEST_FUZZ_SECONDS", 0))
TIMEOUT_SECONDS = _SECONDS + 120  # past which it has hung


def rounds(count):
    """A generator of random numbers for each round, seeded so that a failure can be repeated."""
    seed = int(os.environ.get("SHUTGATE_TEST_FUZZ_SEED") or (random.randrange(2**32) if _SECONDS else 0))
    print(f"SHUTGATE_TEST_FUZZ_SEED={seed}")
    deadline, number = time.monotonic() + _SECONDS, 0
    while number < count or time.monotonic() < deadline:
        yield random.Random(f"{seed} {number}")
        number += 1


def mutate(rng, data, words):
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        pieces = rng.choice([_tokens, _tokens, _tokens, _lines, _bytes])(data) or [b""]
        at, other = rng.randrange(len(pieces)), rng.choice(pieces)
        replacements = [[], [pieces[at]] * 2, [other], [other, pieces[at]], [rng.randbytes(1)]]
        replacements += [[rng.choice(words)]] * 4 + [[rng.choice(words), pieces[at]]] * 2
        pieces[at : at + 1] = rng.choice(replacements)
        data = b"".join(pieces[: at if rng.random() < 0.02 else None])
    return data


def _tokens(data):
    return re.findall(rb'"[^"\n]*"|[\w.*]+|: | +|.', data, re.DOTALL)


def _lines(data):
    return data.splitlines(keepends=True)


def _bytes(data):
    return [bytes([each]) for each in data]
