"""Periods of time, and stacked bars over them. Places are percentages, so that a chart fits any width."""

import math
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from shutgate.console.rendering import clock

_HOUR, _DAY = 3600, 86400
_LEAST_HEIGHT = 1.0  # one denial among a million calls still shows


class Period(Struct, frozen=True):
    name: str
    label: str
    seconds: int
    step_seconds: int
    tick_seconds: int

    def starts(self, now: float) -> range:
        """Of each bar. The last is the one that holds `now`."""
        end = (int(now) // self.step_seconds + 1) * self.step_seconds
        return range(end - self.seconds, end, self.step_seconds)


PERIODS = {
    period.name: period
    for period in (
        Period("1h", "hour", _HOUR, 60, 900),
        Period("24h", "24 hours", _DAY, _HOUR, 6 * _HOUR),
        Period("7d", "7 days", 7 * _DAY, 3 * _HOUR, 2 * _DAY),
        Period("30d", "30 days", 30 * _DAY, _DAY, 7 * _DAY),
        Period("90d", "90 days", 90 * _DAY, _DAY, 21 * _DAY),
    )
}


class Series(Struct, frozen=True):
    key: str
    label: str
    style: str


class Segment(Struct, frozen=True):
    style: str
    y: float
    height: float


class Bar(Struct, frozen=True):
    start: int
    end: int
    x: float
    top: float
    segments: list[Segment]
    caption: str
    marked: bool


class Chart(Struct, frozen=True):
    series: list[Series]
    bars: list[Bar]
    slot: float  # the width that a bar stands in
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]


def chart(
    period: Period,
    now: float,
    series: list[Series],
    amounts: Mapping[tuple[int, str], int],
    spell: Callable[[int], str],
    spell_level: Callable[[int], str],
    marked: Collection[int] = (),
) -> Chart:
    """`amounts` is by a bar's start and a series' key. `marked` holds the starts of the bars to point out."""
    starts = period.starts(now)
    stacks = {start: [(each, n) for each in series if (n := amounts.get((start, each.key), 0)) > 0] for start in starts}
    level = _round_step(max(sum(n for _, n in stack) for stack in stacks.values()) / 4)
    slot, bars = 100 / len(starts), []
    for number, (start, stack) in enumerate(stacks.items()):
        top, segments = 100.0, []
        for each, amount in stack:
            height = max(_LEAST_HEIGHT, 25 * amount / level)
            top -= height
            segments.append(Segment(each.style, round(top, 2), round(height, 2)))
        parts = [f"{each.label} {spell(amount)}" for each, amount in stack] + ["Spike of denials"] * (start in marked)
        caption = " · ".join([clock(start, "%b %d" if period.step_seconds == _DAY else "%b %d, %H:%M"), *parts])
        bars.append(Bar(start, start + starts.step, number * slot, top, segments, caption, start in marked))
    form = "%b %d" if period.tick_seconds >= _DAY else "%H:%M"
    ticks = [(b.x + slot / 2, clock(b.start, form)) for b in bars if b.start % period.tick_seconds == 0 and b.x < 96]
    return Chart(series, bars, slot, [(100 - 25 * n, spell_level(level * n)) for n in range(5)], ticks)


def _round_step(least: float) -> int:
    """The first round number that is at least this."""
    power = 10 ** math.floor(math.log10(max(least, 1)))
    return next(int(n * power) for n in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if int(n * power) >= least)
