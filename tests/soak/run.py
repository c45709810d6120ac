"""One soak on one store: the chaos run's cluster and workload, with no faults."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import monotonic

from jobkeel.policy import rollups
from tests.chaos.cluster import Cluster
from tests.chaos.run import Settings
from tests.soak import measuring
from tests.support.waiting import wait_until

SAMPLES = 60
JOBS_IN_ROUND = 60  # about what a producer sends when it sends each kind once


@dataclass
class Soak:
    samples: list[dict] = field(default_factory=list)
    remembered: list[dict] = field(default_factory=list)
    runs: list[int] = field(default_factory=list)  # of jobs, up to each sample
    children: set[int] = field(default_factory=set)  # every process id that was seen
    problems: list[str] = field(default_factory=list)


def run(store, folder, seconds, rate, keep):
    settings = Settings(workers=2, producers=1, keep=keep, round_length=JOBS_IN_ROUND / rate)
    (folder / "journal").symlink_to(os.devnull)  # nothing reads it
    soak = Soak()
    with ExitStack() as stack:
        cluster = Cluster(stack, folder, store, settings)
        seats = cluster.workers + cluster.producers
        for seat in seats:
            seat.fill()
        wait_until(lambda: len(cluster.app.workers()) == settings.workers, 60, "the workers")
        began = monotonic()
        for number in range(1, SAMPLES + 1):
            _operate_until(cluster.app, began + seconds * number / SAMPLES, keep)
            if dead := [seat.process for seat in seats if seat.process.poll() is not None]:
                soak.problems += [f"{each.log.stem} exited unasked" for each in dead]
                break
            _sample(cluster, soak)
        logs = {process.log.stem: process.output for process in cluster.processes}
    soak.problems += [f"{name} printed a traceback" for name in logs if "Traceback" in logs[name]]
    third = SAMPLES // 3
    if len(soak.runs) == SAMPLES and soak.runs[-1] - soak.runs[-1 - third] < rate * seconds / 6:
        soak.problems.append("in the last third, jobs ran at under half the rate that was asked")
    return soak


def _operate_until(app, moment, keep):
    """A failed job stays until someone removes it."""
    while True:
        app.forget_all(state="failed", older_than=keep)
        if (left := moment - monotonic()) <= 0:
            return
        time.sleep(min(left, keep / 2))


def _sample(cluster, soak):
    of_processes, children = measuring.processes(cluster)
    of_store, remembered = measuring.store(cluster)
    total = cluster.app.connection().transact(rollups.total)
    soak.samples.append({**of_processes, **of_store})
    soak.remembered.append(remembered)
    soak.runs.append(sum(counts.runs for _, _, counts in total.series()))
    soak.children |= children
