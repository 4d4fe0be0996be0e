import json
import random

import pytest

from shutgate.policy.values import parse_json
from shutgate.server import json_size
from shutgate.server.json_size import JsonScanner, JsonSize, size_of_parsed, upper_bound


def measure_json(body, max_values):
    scanner = JsonScanner(body, max_values)
    while not scanner.is_done:
        scanner.scan_block()
    return scanner.size()


def measure(value, **options):
    return measure_json(json.dumps(value, **options).encode(), 10**9)


@pytest.mark.parametrize(
    ("item", "values"),
    [("a", 1), (0.1, 1), (1e100, 1), ([[0.1]], 3), ({"a": "b"}, 3), (12345, 1 / 3), (None, 1 / 3), (10**19, 4 / 3)],
)
def test_each_kind_of_value_has_its_weight(item, values):
    assert measure([item] * 40_000).values == pytest.approx(40_000 * values, rel=0.001)


def test_a_huge_number_counts_as_many():
    assert measure([10**4000]).values > 2000


def test_what_stands_inside_a_string_is_not_counted():
    assert measure(["[0.1, {1e5: 2}]," * 100_000]).values == 2


def test_counting_stops_soon_after_the_limit():
    assert 1000 < measure_json(b"[" + b"0.1," * 2**21, 1000).values < 20_000


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_strings_are_followed_across_blocks(monkeypatch, ensure_ascii):
    """Wherever a block ends, no quote or backslash can hide the values after it, or the width of its string."""
    chance = random.Random(1)
    monkeypatch.setattr(json_size, "_ESCAPES_PER_VALUE", float("inf"))
    for block_bytes in range(1, 200):
        monkeypatch.setattr(json_size, "_BLOCK_BYTES", block_bytes)
        texts = ["".join(chance.choices('\\\\""au[,.' * 3 + "é", k=chance.randrange(30))) for _ in range(20)]
        size = measure([[text, 0.5] for text in texts], ensure_ascii=ensure_ascii)
        assert 61 <= size.values <= 61 * 4 / 3
        wide = [json.dumps(text, ensure_ascii=ensure_ascii).encode() for text in texts if not text.isascii()]
        exact = sum(len(text) - 2 for text in wide)
        assert exact <= size.wide_bytes <= exact * (1 + 4 / block_bytes) + 2 * len(wide)


def random_value(chance, depth=0):
    text = "".join(chance.choices('\\"au[,:{.0 é', k=chance.randrange(8)))
    scalars = [text, 0.5, 1e100, 7, 10**25, 10**300, None, True]
    if depth > 3 or chance.random() < 0.3:
        return chance.choice(scalars)
    members = [random_value(chance, depth + 1) for _ in range(chance.randrange(5))]
    return members if chance.random() < 0.5 else {f"{text}{n}": each for n, each in enumerate(members)}


def test_the_quick_bound_is_never_under_the_scanner():
    chance = random.Random(2)
    for _ in range(2000):
        body = json.dumps(random_value(chance), ensure_ascii=chance.random() < 0.5).encode()
        bound, scanned = upper_bound(body), measure_json(body, 10**9)
        assert bound.values >= scanned.values and bound.wide_bytes >= scanned.wide_bytes, body
    assert upper_bound(b" " * 3 * 2**20) is None


def test_a_parsed_body_is_measured_with_the_same_weights():
    body = json.dumps({"é": [["Zoë", 0.5, "[a, b]"], 1, None, True]}).encode()
    assert size_of_parsed(parse_json(body), len(body)) == JsonSize(len(body), values=8, wide_bytes=4)
