"""The geometry of the overview's charts. A template draws them as SVG."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from jobkeel.policy.rollups import Histogram, Period, RunCounts
from jobkeel.web.dashboard.rendering import span
from jobkeel.wording import counted

HEIGHT, SLOT = 100, 10
_SPANS = (*(m * 10.0**p for p in range(-3, 1) for m in (1, 2, 4, 6)), 10, 20, 40, 60, 100)
_SPANS += (240, 600, 1200, 3600, 4 * 3600, 12 * 3600, *(86400 * 2**power for power in range(20)))


class Chart(NamedTuple):
    title: str
    note: str
    scale: tuple[str, str]  # the labels at the top and in the middle
    paths: dict[str, str]  # by CSS class
    tips: list[str]  # one for each slot
    is_empty: bool


def length(seconds: float) -> str:
    for unit, factor in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= factor and seconds % factor == 0:
            return f"{seconds // factor:g} {unit}"
    return f"{seconds * 1000:g} ms"


def _clock(period: Period, moment: float) -> str:
    layout = "%H:%M:%S" if period.step < 60 else "%H:%M" if period.step < 600 else "%a %H:%M"
    return datetime.fromtimestamp(moment, UTC).strftime(layout)


def axis(period: Period, now: float) -> list[str]:
    """The times at the left edge, in the middle and at the right edge."""
    first, width = period.starts(now)[0], period.step * period.slots
    left, middle, right = (_clock(period, first + width * share) for share in (0, 0.5, 1))
    return [left, middle, f"{right} UTC"]


def _tips(period: Period, now: float, texts: Sequence[str]) -> list[str]:
    slots = zip(period.starts(now), texts, strict=True)
    return [f"{_clock(period, start)} UTC: {text}" for start, text in slots]


def _y(value: float, top: float) -> str:
    return f"{HEIGHT - min(value / top, 1) * HEIGHT:.1f}"


def _bars(
    title: str, noun: str, style: str, counts: list[int], period: Period, now: float
) -> Chart:
    highest = max(*counts, 2)
    unit = 10 ** math.floor(math.log10(highest))
    top = next(
        m * unit for m in (1, 2, 3, 4, 6, 8, 10) if m * unit >= highest and m * unit % 2 == 0
    )
    bars = (
        f"M{slot * SLOT + 1.5} {HEIGHT}V{_y(max(count, top / 60), top)}h{SLOT - 3}V{HEIGHT}z"
        for slot, count in enumerate(counts)
        if count
    )
    return Chart(
        title,
        f"{noun.capitalize()}s every {length(period.step)}",
        (f"{top:,}", f"{top // 2:,}"),
        {style: "".join(bars)},
        _tips(period, now, [counted(count, noun) for count in counts]),
        is_empty=not any(counts),
    )


def _lines(title: str, histograms: list[Histogram], period: Period, now: float) -> Chart:
    medians = [histogram.quantile(0.5) for histogram in histograms]
    highs = [histogram.quantile(0.95) for histogram in histograms]
    highest = max(high or 0 for high in highs)
    top = next((each for each in _SPANS if each >= highest), _SPANS[-1])
    paths = {}
    for style, values in (("p95", highs), ("p50", medians)):
        # A line ends where nothing ran, and a slot with no neighbour is a dot.
        stretches = [
            [f"{slot * SLOT + SLOT // 2} {_y(value or 0, top)}" for slot, value in slots]
            for has_runs, slots in groupby(enumerate(values), lambda slot: slot[1] is not None)
            if has_runs
        ]
        paths[f"line {style}"] = "".join(f"M{'L'.join(s)}" for s in stretches if len(s) > 1)
        paths[f"line dots {style}"] = "".join(f"M{s[0]}h0" for s in stretches if len(s) == 1)
    texts = [
        "no runs" if median is None else f"p50 {span(median)}, p95 {span(high)}"
        for median, high in zip(medians, highs, strict=True)
    ]
    scale = (length(top), length(top / 2))
    is_empty = all(high is None for high in highs)
    return Chart(title, "", scale, paths, _tips(period, now, texts), is_empty)


def charts(slots: list[RunCounts], period: Period, now: float) -> list[Chart]:
    return [
        _bars("Throughput", "run", "runs", [slot.runs for slot in slots], period, now),
        _bars("Failures", "failed run", "failures", [slot.failures for slot in slots], period, now),
        _lines("Wait time", [slot.wait for slot in slots], period, now),
        _lines("Run time", [slot.run for slot in slots], period, now),
    ]
