"""One run on one store: start everything, inject faults, let the work end, and check it."""

import gc
import math
import os
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain
from time import monotonic
from unittest import mock

from jobkeel.errors import StoreError
from jobkeel.model.records import DEFAULT_KEEP, UNFINISHED, Record
from tests.chaos import journal, stored_schedules
from tests.chaos.checker import Checker
from tests.chaos.cluster import Cluster
from tests.chaos.durable_checker import DurableChecker
from tests.chaos.failovers import FailoverInjector
from tests.chaos.faults import Injector
from tests.chaos.features import SECRET
from tests.chaos.features_checker import FeatureChecker
from tests.chaos.tenants_checker import BulkChecker, overfull_windows
from tests.chaos.terms import ENOUGH, KEYS, SIDE, Fault

STUCK_AFTER = 60.0  # seconds without progress


@dataclass(frozen=True)
class Settings:
    seed: int = 1
    seconds: float = 20.0
    jobs: int = 0  # the run goes on until it has at least this many,
    faults: int = 0  # and this many
    workers: int = 4
    producers: int = 2
    hosts: bool = False
    latency: float = 0.0  # milliseconds, added to each request from a worker to a server
    only: tuple[str, ...] | None = None  # kinds of fault
    sabotage: str | None = None
    keep: float = DEFAULT_KEEP
    round_length: float = 0.25  # seconds in which a producer sends each kind of job


@dataclass
class Result:
    jobs: int = 0
    mishaps: int = 0  # runs that a fault cut short or made void
    faults: list[Fault] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    undone_jobs: int = 0  # jobs whose confirmed changes the server itself lost
    excused: int = 0  # findings that follow from those losses
    cases: Counter[str] = field(default_factory=Counter)  # those that were checked, by kind
    phases: dict[str, float] = field(default_factory=dict)  # how many seconds each took


def run(store, settings, folder):
    began = monotonic()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, JOBKEEL_KEYS=KEYS))
        cluster = Cluster(stack, folder, store, settings)
        kind = FailoverInjector if store == "sentinel" else Injector
        injector = kind(cluster, settings.seed, settings.only)
        try:
            with ThreadPoolExecutor(settings.workers) as starter:
                list(starter.map(injector.start_worker, cluster.workers))
            for seat in cluster.producers:
                seat.fill()
            _inject(cluster, injector, settings)
        finally:
            injector.finish()
        injected, mended = list(injector.faults), monotonic()
        # A sabotage may leave jobs stuck for good, and has shown its effect by then.
        _wind_down(cluster, injector, 10.0 if settings.sabotage else STUCK_AFTER)
        drained = monotonic()
        gc.disable()  # it would keep looking through the millions of objects that are read now
        stack.callback(gc.enable)
        (folder / "faults").write_text("".join(f"{fault}\n" for fault in injector.faults))
        orders = {unit for (unit,) in cluster.query("SELECT unit FROM orders")}
        snapshot = cluster.app.connection().store.snapshot()
        if cluster.side:
            on_side = cluster.app.connection(SIDE).store.snapshot()
            snapshot = chain(snapshot, (item for item in on_side if isinstance(item, Record)))
        features = FeatureChecker(snapshot, journal.read(folder), injector.faults)
        durable = DurableChecker(features.other_items, features.other_notes)
        bulk = BulkChecker(durable.other_items, durable.other_notes)
        checker = Checker(bulk.other_items, bulk.other_notes, injector.faults, orders)
        problems = injector.problems + [
            f"{process.log.stem} printed a traceback: {process.output[-2000:]}"
            for process in cluster.processes
            if "Traceback" in process.output
        ]
        problems += [
            f"{p.log.stem} printed a secret" for p in cluster.processes if SECRET in p.output
        ]
        found = checker.violations() + durable.violations() + features.violations()
        found += [*bulk.violations(), *overfull_windows(checker)]
    jobs = checker.jobs | durable.jobs | bulk.jobs | features.jobs
    mishaps = sum(
        attempt.outcome in ("lost", "crashed", "interrupted")
        for job in jobs.values()
        for attempt in job.attempts
    )
    violations = [each for each in found if not injector.is_excused(each)]
    excused = len(found) - len(violations)
    violations += [f"process: {problem}" for problem in problems]
    cases = Counter(case.offer["kind"] for case in features.cases.values() if case.answer)
    cases["listener"] = sum(len(case.heard) for case in features.cases.values())
    cases["alert"] = len(features.alerts)
    phases = {"inject": mended - began, "drain": drained - mended, "check": monotonic() - drained}
    undone = injector.undone_jobs
    return Result(len(jobs), mishaps, injected, violations, undone, excused, cases, phases)


def _stored(cluster):
    with suppress(StoreError):
        return sum(cluster.app.counts().values())
    return 0


def _inject(cluster, injector, settings):
    waited = monotonic()
    while _stored(cluster) < 50 and monotonic() - waited < STUCK_AFTER:
        time.sleep(0.1)
    began = progressed = monotonic()
    interval = min(1.0, settings.seconds / max(1, settings.faults))
    stored, reached = 0, None
    while monotonic() - progressed < STUCK_AFTER:
        stored, faults = max(stored, _stored(cluster)), len(injector.faults)
        # The share of the run that is over. Faults follow it, so they last until the last job.
        share = min((monotonic() - began) / settings.seconds, stored / max(1, settings.jobs), 1)
        if share == 1 and faults >= settings.faults:
            return
        if stored >= settings.jobs:
            (cluster.folder / ENOUGH).touch()
        now = share, min(faults, settings.faults)
        if now != reached:
            reached, progressed = now, monotonic()
        injector.inject()
        # A fault finds no victim when others have them all, so the next one makes up for it.
        is_behind = faults < settings.faults * share
        time.sleep(interval / 3 if is_behind else 1.0)
    injector.problems.append("the run stopped nearing its least number of jobs and faults")


def _wind_down(cluster, injector, patience):
    """The workers that lived through the faults must finish the work, with no help."""
    for seat in cluster.producers:
        injector.note_if_dead(seat)
        seat.process.crash()
    stored_schedules.delete(cluster.app)
    last, smallest, changed = None, math.inf, monotonic()
    while monotonic() - changed < patience:
        with suppress(StoreError):
            counts = cluster.app.counts()
            if (backlog := sum(counts[state] for state in UNFINISHED)) < smallest:
                smallest, changed = backlog, monotonic()  # the newest jobs wait behind the rest
            found = cluster.app.jobs(state=UNFINISHED, limit=500)
            left = {info.id for info in found if info.name != "ticking"}
            if not left:
                break
            if left != last:
                last, changed = left, monotonic()
        time.sleep(0.2)
    else:
        injector.problems.append(f"the workers left {len(last)} jobs unfinished")
    for seat in cluster.workers:
        injector.note_if_dead(seat)
        injector.stop(seat)
    for seat in cluster.workers:
        seat.process.wait(STUCK_AFTER)
    last_worker = cluster.start_last_worker()
    try:
        last_worker.wait(patience)
    except subprocess.TimeoutExpired:
        last_worker.crash()
        injector.problems.append("a worker that was to stop when empty kept running")
