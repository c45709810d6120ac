"""The shapes at their usual sizes, as a Markdown table."""

import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import NamedTuple

from benchmarks.compare import TITLES, header, row
from benchmarks.fleet import shapes
from benchmarks.fleet.settings import Settings

STORES = TITLES | {"mysql": "MySQL"}
del STORES["rabbitmq"]


class Shape(NamedTuple):
    measure: Callable
    figure: str  # a template, filled in with the settings
    bound: str
    settings: Settings


IN_USE = "Share in use of a concurrency limit of {limit}, {workers} x {slots} slots"
PEAK = f"{shapes.MOST_MEGABYTES} MB"
SHAPES = {
    "limit": Shape(shapes.limit, IN_USE, "70%", Settings(workers=8, slots=8)),
    "limit_many": Shape(shapes.limit, IN_USE, "70%", Settings(workers=16)),
    "limit_one": Shape(shapes.limit, IN_USE, "70%", Settings(slots=64)),
    "rate": Shape(
        shapes.rate,
        "Share delivered of {rate} a second, {workers} x {slots} slots",
        "90%",
        Settings(workers=16, jobs=10_000),
    ),
    "batch": Shape(
        shapes.batch,
        "Oldest unwritten outcome at kill -9, in a batch of {jobs:,}, {workers} x {slots} slots",
        "1 s",
        Settings(workers=16),
    ),
    "enqueue": Shape(
        shapes.enqueue,
        "{threads} threads enqueue under one rate, {latency_ms:g} ms away, against plain jobs",
        "0.45x, no errors",
        Settings(latency_ms=20, rate=1, seconds=6),
    ),
    "queues": Shape(
        shapes.queues,
        "Jobs of {job_ms:g} ms in {queues:,} queues, against one queue",
        "0.8x",
        Settings(job_ms=30, jobs=20_000, queues=10_000),
    ),
    "names": Shape(
        shapes.names,
        "A new worker drains no-op jobs of {names:,} names, against one name",
        "0.33x",
        Settings(slots=1, jobs=10_000, names=2000),
    ),
    "schedules": Shape(
        shapes.schedules,
        "The most that a delay of 0.2 s is late beside {schedules:,} schedules",
        "1 s",
        Settings(slots=8, schedules=1000, seconds=25),
    ),
    "large_due": Shape(
        shapes.large_due,
        "The supervisor's peak while {large} jobs of {kb} KB fall due",
        PEAK,
        Settings(slots=1, latency_ms=0),
    ),
    "large_after_small": Shape(
        shapes.large_after_small,
        "Its peak with {large} jobs of {kb} KB behind {jobs:,} small ones",
        PEAK,
        Settings(slots=1, latency_ms=0, jobs=3000),
    ),
    "pages": Shape(
        shapes.pages,
        "The first scrape and the first overview, with {queues:,} queues",
        "1 s each",
        Settings(jobs=20_000, queues=2000),
    ),
}


def _sizes(words):
    sizes = dict(word.split("=", 1) for word in words if "=" in word)
    for name, value in sizes.items():
        try:
            sizes[name] = Settings.__annotations__[name](value)
        except (KeyError, ValueError):
            sys.exit(
                f"Cannot set {name}={value}. These take numbers: {', '.join(asdict(Settings()))}"
            )
    return sizes


def _peer(shape, settings):
    if shape.measure is not shapes.limit:
        return ""
    return shapes.peer_limit(settings) if importlib.util.find_spec("pgqueuer") else "not installed"


def main(words=()):
    """Print the table, and return whether every figure is within its bound."""
    if unknown := {word for word in words if "=" not in word} - {*SHAPES, *STORES}:
        sys.exit(
            f"There is no shape or store {min(unknown)!r}. Use {', '.join([*SHAPES, *STORES])}"
        )
    usual = os.environ.get("BENCH_STORES", "postgres,redis").split(",")
    stores = [word for word in words if word in STORES] or usual
    sizes, all_good = _sizes(words), True
    peers = ["PgQueuer"] * ("postgres" in stores)
    header("Shape", "Figure", "Bound", *map(STORES.get, stores), *peers)
    for name in [word for word in words if word in SHAPES] or SHAPES:
        shape = SHAPES[name]
        settings, cells = replace(shape.settings, **sizes), []
        for store in stores:
            figure, is_good = shape.measure(store, settings)
            cells.append(figure if is_good else f"{figure} (missed)")
            all_good &= is_good
        cells += [_peer(shape, settings) for _ in peers]
        row(f"`{name}`", shape.figure.format(**asdict(settings)), shape.bound, *cells)
    return all_good
