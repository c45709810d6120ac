"""The geometry of the overview's charts. A template draws them as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jobkeel.policy.rollups import Histogram, Period, RunCounts
from jobkeel.web.dashboard.rendering import span
from jobkeel.wording import counted

HEIGHT, SLOT = 100, 10
_SPANS = (*(m * 10.0**p for p in range(-3, 1) for m in (1, 2, 4, 6)), 10, 20, 40, 60, 100)
_SPANS += (240, 600, 1200, 3600, 4 * 3600, 12 * 3600, 24 * 3600)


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


def _tips(period: Period, texts: Sequence[str]) -> list[str]:
    ages = (period.step * age for age in reversed(range(period.slots)))
    moments = (f"{span(age).replace('.0', '')} ago" if age else "Now" for age in ages)
    return [f"{moment}: {text}" for moment, text in zip(moments, texts, strict=True)]


def _y(value: float, top: float) -> str:
    return f"{HEIGHT - min(value / top, 1) * HEIGHT:.1f}"


def _bars(title: str, noun: str, style: str, counts: list[int], period: Period) -> Chart:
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
        _tips(period, [counted(count, noun) for count in counts]),
        is_empty=not any(counts),
    )


def _lines(title: str, histograms: list[Histogram], period: Period) -> Chart:
    medians = [histogram.quantile(0.5) for histogram in histograms]
    highs = [histogram.quantile(0.95) for histogram in histograms]
    top = next(each for each in _SPANS if each >= max(high or 0 for high in highs))
    paths = {}
    for style, values in (("p95", highs), ("p50", medians)):
        points = [
            f"{slot * SLOT + SLOT // 2} {_y(value, top)}"
            for slot, value in enumerate(values)
            if value is not None
        ]
        paths[f"line {style}"] = f"M{'L'.join(points)}" if points else ""
        # Where few slots have runs, dots show which ones do.
        if len(points) < period.slots / 3:
            paths[f"line dots {style}"] = "".join(f"M{point}h0" for point in points)
    texts = [
        "no runs" if median is None else f"p50 {span(median)}, p95 {span(high)}"
        for median, high in zip(medians, highs, strict=True)
    ]
    scale = (length(top), length(top / 2))
    return Chart(title, "", scale, paths, _tips(period, texts), is_empty=not any(highs))


def charts(slots: list[RunCounts], period: Period) -> list[Chart]:
    return [
        _bars("Throughput", "run", "runs", [slot.runs for slot in slots], period),
        _bars("Failures", "failed run", "failures", [slot.failures for slot in slots], period),
        _lines("Wait time", [slot.wait for slot in slots], period),
        _lines("Run time", [slot.run for slot in slots], period),
    ]
