"""One run on one store: start everything, inject faults, let the work end, and check it."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from time import monotonic

from jobkeel.errors import StoreError
from jobkeel.model.records import UNFINISHED
from tests.chaos import journal, stored_schedules
from tests.chaos.checker import Checker
from tests.chaos.cluster import Cluster
from tests.chaos.durable_checker import DurableChecker
from tests.chaos.failovers import FailoverInjector
from tests.chaos.faults import Injector
from tests.chaos.tenants_checker import BulkChecker, overfull_windows
from tests.chaos.terms import Fault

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


@dataclass
class Result:
    jobs: int = 0
    mishaps: int = 0  # runs that a fault cut short or made void
    faults: list[Fault] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    undone_jobs: int = 0  # jobs whose confirmed changes the server itself lost
    excused: int = 0  # findings that follow from those losses


def run(store, settings, folder):
    with ExitStack() as stack:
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
        injected = list(injector.faults)
        # A sabotage may leave jobs stuck for good, and has shown its effect by then.
        _wind_down(cluster, injector, 10.0 if settings.sabotage else STUCK_AFTER)
        (folder / "faults").write_text("".join(f"{fault}\n" for fault in injector.faults))
        orders = {unit for (unit,) in cluster.query("SELECT unit FROM orders")}
        snapshot = cluster.app.connection().store.snapshot()
        durable = DurableChecker(snapshot, journal.read(folder))
        bulk = BulkChecker(durable.other_items, durable.other_notes)
        checker = Checker(bulk.other_items, bulk.other_notes, injector.faults, orders)
        problems = injector.problems + [
            f"{process.log.stem} printed a traceback: {process.output[-2000:]}"
            for process in cluster.processes
            if "Traceback" in process.output
        ]
    jobs = checker.jobs | durable.jobs | bulk.jobs
    mishaps = sum(
        attempt.outcome in ("lost", "crashed", "interrupted")
        for job in jobs.values()
        for attempt in job.attempts
    )
    found = checker.violations() + durable.violations()
    found += [*bulk.violations(), *overfull_windows(checker)]
    violations = [each for each in found if not injector.is_excused(each)]
    excused = len(found) - len(violations)
    violations += [f"process: {problem}" for problem in problems]
    return Result(len(jobs), mishaps, injected, violations, injector.undone_jobs, excused)


def _stored(cluster):
    with suppress(StoreError):
        return sum(cluster.app.counts().values())
    return 0


def _inject(cluster, injector, settings):
    waited = monotonic()
    while _stored(cluster) < 50 and monotonic() - waited < STUCK_AFTER:
        time.sleep(0.1)
    began = monotonic()
    interval = min(1.0, settings.seconds / max(1, settings.faults))
    while (elapsed := monotonic() - began) < 5 * settings.seconds + STUCK_AFTER:
        is_enough = elapsed >= settings.seconds and len(injector.faults) >= settings.faults
        if is_enough and _stored(cluster) >= settings.jobs:
            return
        injector.inject()
        # A fault finds no victim when others have them all, so the next one makes up for it.
        is_behind = len(injector.faults) < settings.faults * elapsed / settings.seconds
        time.sleep(interval / 3 if is_behind else interval)
    injector.problems.append("the run never reached its least number of jobs and faults")


def _wind_down(cluster, injector, patience):
    """The workers that lived through the faults must finish the work, with no help."""
    for seat in cluster.producers:
        injector.note_if_dead(seat)
        seat.process.crash()
    stored_schedules.delete(cluster.app)
    last, changed = None, monotonic()
    while monotonic() - changed < patience:
        with suppress(StoreError):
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
