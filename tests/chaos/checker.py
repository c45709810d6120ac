"""Compares what the store holds at the end with what producers and jobs wrote down."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from msgspec import Raw, json

from jobkeel.handles.info import BatchInfo
from jobkeel.model import parts
from jobkeel.model.cells import cell_value
from jobkeel.model.records import Record
from jobkeel.policy import gates, groups, keys, shares, staging, turns
from tests.chaos import stored_schedules
from tests.chaos.terms import RATE, RATE_WINDOW, SLOTS, TICK

MISHAPS = ("lost", "crashed", "interrupted")
CLOCK_ERROR = 0.25  # between the journal's clock and the store's, as a worker reads it
START_LAG = 0.5  # a job's first line may come this long after the worker counts its start


@dataclass
class Run:
    worker: int
    start: float
    last: float  # it surely lived until then
    previous: str | None
    ending: str | None = None
    value: str | None = None


def pid_of(worker_id):
    return int(worker_id.split("-")[-2])


class Checker:
    def __init__(self, snapshot, entries, faults, orders):
        self._faults, self._orders = faults, orders
        self._to_monotonic = time.monotonic() - time.time()
        self.jobs, self.cells = {}, {}
        for item in snapshot:
            if isinstance(item, Record):
                self.jobs[item.id] = item
            else:
                self.cells[item.key] = item
        self._parts = {part.cell for job in self.jobs.values() for part in parts.parts_of(job)}
        values = {k: bytes(cell_value(self.cells[k], Raw)) for k in self._parts & self.cells.keys()}
        self.jobs = {job.id: parts.attached(job, values) for job in self.jobs.values()}
        self._read_journal(entries)
        self.members, self.callbacks = defaultdict(list), defaultdict(list)  # by unit
        self.by_name = defaultdict(list)
        for job in self.jobs.values():
            self.by_name[job.name].append(job)
            args = json.decode(job.args) or {}
            if "label" in args:
                unit, _, position = args["label"].partition("/")
                self.members[unit].append((int(position), job))
            elif "unit" in args:
                self.callbacks[args["unit"]].append((args["occasion"], job))

    def _read_journal(self, entries):
        self.offers, self.answers = {}, {}
        self.runs = defaultdict(dict)  # by job, then by attempt
        self._doubled = []
        for entry in entries:
            event, at = entry["event"], entry["time"]
            if "unit" in entry:
                (self.offers if event == "offer" else self.answers)[entry["unit"]] = entry
            elif event == "start":
                if entry["attempt"] in self.runs[entry["id"]]:
                    self._doubled.append(entry)
                run = Run(entry["worker"], at, at, entry.get("previous"))
                self.runs[entry["id"]][entry["attempt"]] = run
            else:
                run = self.runs[entry["id"]][entry["attempt"]]
                run.last, run.ending, run.value = at, event, entry.get("value")

    def violations(self):
        """Each as "rule: what happened"."""
        rules = {
            "stored": self._each_unit_is_whole_or_absent,
            "ended": self._each_job_ended_as_its_last_run_did,
            "history": self._each_run_is_on_record,
            "repeat": self._each_repeat_has_a_cause,
            "delay": self._no_job_started_early,
            "unique": self._unique_jobs_did_not_overlap,
            "concurrency": self._no_slot_was_shared,
            "turns": self._a_limit_of_one_kept_its_order,
            "rate": self._no_window_was_overfull,
            "chain": self._chains_ran_in_order,
            "batch": self._batches_add_up,
            "schedule": self._each_tick_has_one_job,
            "stored schedule": lambda: stored_schedules.violations(self),
            "parts": self._each_part_has_its_job,
            "keys": self._nothing_is_left_held,
        }
        return [f"{name}: {found}" for name, rule in rules.items() for found in rule()]

    def _last_run(self, job):
        return self.runs.get(job.id, {}).get(job.runs)

    def _units(self, kind):
        for unit, offer in self.offers.items():
            if offer["kind"] == kind and unit in self.members:
                yield unit, [job for _, job in sorted(self.members[unit], key=lambda m: m[0])]

    def _each_unit_is_whole_or_absent(self):
        for unit, offer in self.offers.items():
            found = sorted(position for position, _ in self.members.get(unit, ()))
            answer, whole = self.answers.get(unit, {}), list(range(offer["size"]))
            event = answer.get("event", "not answered")
            allowed = {"accepted": [whole], "not answered": [whole, []]}.get(event, [[]])
            if offer["kind"] == "order":
                allowed = [each for each in allowed if bool(each) == (unit in self._orders)]
            if found not in allowed:
                yield f"{offer['kind']} {unit} was {event}; {len(found)} of {len(whole)} are stored"
            if event == "duplicate" and answer["id"] not in self.jobs:
                yield f"{unit} gave way to {answer['id']}, which is not stored"
        yield from (f"{unit} was never offered" for unit in self.members.keys() - self.offers)
        yield from (f"{job} ran, but is not stored" for job in self.runs.keys() - self.jobs)

    def _each_job_ended_as_its_last_run_did(self):
        for job in self.jobs.values():
            run = self._last_run(job)
            if job.state == "succeeded":
                is_right = run is not None and run.value == json.decode(job.result).strip()
            elif job.state == "failed":
                crashes = [attempt for attempt in job.attempts if attempt.outcome == "crashed"]
                is_right = len(crashes) == 3 or (job.name == "doomed" and run is not None)
            else:
                is_right = job.state == "skipped" and job.abandoned_by and not job.runs
            if not is_right:
                yield f"{job.name} {job.id} is {job.state} ({job.error}), after {run}"

    def _each_run_is_on_record(self):
        yield from (f"{e['id']} ran twice as attempt {e['attempt']}" for e in self._doubled)
        for job in self.jobs.values():
            recorded = {attempt.number: pid_of(attempt.worker) for attempt in job.attempts}
            for number, run in self.runs.get(job.id, {}).items():
                if recorded.get(number) != run.worker:
                    yield f"{job.id} ran as attempt {number} on {run.worker}; stored: {recorded}"

    def _each_repeat_has_a_cause(self):
        for job in self.jobs.values():
            for attempt in job.attempts:
                run = self.runs.get(job.id, {}).get(attempt.number)
                if attempt.outcome in MISHAPS:
                    has_cause = self._is_explained(attempt)
                elif attempt.outcome == "failed":
                    has_cause = run is not None and run.ending == "raise"
                else:
                    has_cause = attempt.outcome == "succeeded" and attempt.number == job.runs
                if not has_cause:
                    at = attempt.finished + self._to_monotonic
                    yield f"no fault explains {job.name} {job.id} at {at:.2f}: {attempt}"

    def _is_explained(self, attempt):
        """An outage of the store stops jobs that hold a slot, but it must make no worker lost."""
        at, worker = attempt.finished + self._to_monotonic, pid_of(attempt.worker)
        return any(
            fault.worker == worker or (fault.is_outage and attempt.outcome == "interrupted")
            for fault in self._faults
            if fault.began - CLOCK_ERROR <= at <= fault.until
        )

    def _no_job_started_early(self):
        for unit, (job, *_) in self._units("delayed"):
            due = self.offers[unit]["time"] + self.offers[unit]["delay"]
            if any(run.start < due - CLOCK_ERROR for run in self.runs.get(job.id, {}).values()):
                yield f"{job.id} started before it was due"

    def _unique_jobs_did_not_overlap(self):
        by_key = defaultdict(list)
        for job in self.by_name["unique"]:
            if job.state == "succeeded" and (run := self._last_run(job)):
                by_key[json.decode(job.args)["key"]].append((job.serial, run, job.id))
        for jobs in by_key.values():
            for (_, earlier, first), (_, later, second) in pairwise(sorted(jobs)):
                offer = self.offers[json.decode(self.jobs[second].args)["label"].split("/")[0]]
                answered = self.answers.get(offer["unit"], {}).get("time", math.inf)
                if min(later.start, answered) < earlier.last:
                    yield f"{second} was let in while {first} held the key"

    def runs_under_limit(self, name):
        """All but those of a frozen worker, which cannot stop its jobs when its lease ends."""
        frozen = [fault for fault in self._faults if fault.kind == "freeze"]
        return [
            run
            for job in self.by_name[name]
            for run in self.runs.get(job.id, {}).values()
            if not any(
                f.worker == run.worker and f.began <= run.last and run.start <= f.until
                for f in frozen
            )
        ]

    def _no_slot_was_shared(self):
        runs, running = self.runs_under_limit("limited"), 0
        for at, change in sorted([(r.start, 1) for r in runs] + [(r.last, -1) for r in runs]):
            running += change
            if running > SLOTS:
                yield f"{running} jobs ran at {at:.2f}"

    def _a_limit_of_one_kept_its_order(self):
        counted, by_key = set(map(id, self.runs_under_limit("in_turn"))), defaultdict(list)
        for _, jobs in self._units("in_turn"):
            runs = [
                (position, run, job.id)
                for position, job in enumerate(jobs)
                for run in self.runs.get(job.id, {}).values()
                if id(run) in counted
            ]
            runs.sort(key=lambda each: each[1].start)
            for (before, _, first), (after, _, second) in pairwise(runs):
                if after < before:
                    yield f"{first} started before {second}, which came first"
            by_key[json.decode(jobs[0].args)["key"]] += runs
        for runs in by_key.values():
            runs.sort(key=lambda each: each[1].start)
            for (_, earlier, first), (_, later, second) in pairwise(runs):
                if later.start < earlier.last:
                    yield f"{second} started while {first} ran"

    def _each_part_has_its_job(self):
        stored = {key for key in self.cells if key.startswith(parts.PART)}
        yield from (f"{key} belongs to no job" for key in stored - self._parts)
        yield from (f"{key} is missing" for key in self._parts - stored)

    def _no_window_was_overfull(self):
        starts = sorted(run.start for run in self.runs_under_limit("throttled"))
        for first, last in zip(starts, starts[RATE:], strict=False):
            if last - first < RATE_WINDOW - START_LAG:
                yield f"{RATE + 1} jobs started within {last - first:.2f} s, from {first:.2f}"

    def _callbacks_are(self, unit, expected):
        queued = sorted(occasion for occasion, _ in self.callbacks.get(unit, ()))
        if queued != expected:
            yield f"{unit} queued {queued} instead of {expected}"

    def _chains_ran_in_order(self):
        for unit, steps in self._units("chain"):
            for earlier, later in pairwise(steps):
                before = self._last_run(earlier) if earlier.state == "succeeded" else None
                if (before is None) != (later.state == "skipped"):
                    yield f"{later.id} is {later.state} after a step that is {earlier.state}"
                for run in self.runs.get(later.id, {}).values():
                    if before is None or run.start < before.last:
                        yield f"{later.id} started before {earlier.id} had succeeded"
                    elif later.name == "step" and run.previous != before.value:
                        yield f"{later.id} was given {run.previous} instead of {before.value}"
            has_failed = any(step.state == "failed" for step in steps)
            yield from self._callbacks_are(unit, ["catch"] * has_failed)

    def _batches_add_up(self):
        for unit, members in self._units("batch"):
            key, states = members[0].places[0].group, Counter(job.state for job in members)
            info = BatchInfo.of(key, cell_value(self.cells[key], groups.Batch), "default")
            counted = (info.total, info.pending, info.succeeded, info.failed)
            if counted != (len(members), 0, states["succeeded"], states["failed"]):
                yield f"{unit} counts {counted}, but its members are {dict(states)}"
            expected = ["catch", "finally"] if states["failed"] else ["finally", "then"]
            yield from self._callbacks_are(unit, expected)
            ends = [self._last_run(job) for job in members if job.state == "succeeded"]
            done = max((run.last for run in ends if run), default=0)
            for occasion, job in self.callbacks.get(unit, ()):
                runs = self.runs.get(job.id, {}).values()
                if occasion != "catch" and any(run.start < done for run in runs):
                    yield f"{unit} ran its {occasion} before its members had ended"

    def _each_tick_has_one_job(self):
        ticks = sorted(job.tick for job in self.by_name["ticking"])
        if not ticks:
            yield "the schedule never fired"
        for earlier, later in pairwise(ticks):
            if not math.isclose(later - earlier, TICK, abs_tol=0.001):
                yield f"the tick after {earlier} is {later}"

    def _nothing_is_left_held(self):
        for key, cell in self.cells.items():
            if key.startswith((keys.KEY, turns.TURN, staging.STAGED, staging.PIECE)):
                yield f"{key} is still held"
            elif key.startswith(gates.GATE):
                gate = cell_value(cell, gates.Gate)
                for worker, count in gate.shares.items():
                    if not self._will_be_taken_back(key, worker):
                        yield f"{worker} still has {count} permits of {gate.limit.label}"

    def _will_be_taken_back(self, gate, worker):
        """The run may end before the lease of a worker that a fault hit."""
        listed = self.cells.get(shares.SHARES + worker)
        return (
            any(fault.worker == pid_of(worker) for fault in self._faults)
            and listed is not None
            and listed.due is not None
            and gate in cell_value(listed, shares.Held).gates
        )
