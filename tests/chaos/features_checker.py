"""Compares the store with what the cases of `features` wrote down."""

import re
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec import Raw, json

from jobkeel.model import parts
from jobkeel.model.cells import cell_value
from jobkeel.model.encryption import unseal
from jobkeel.model.records import Record, encode_record
from tests.chaos.checker import CLOCK_ERROR, MISHAPS, pid_of
from tests.chaos.features import ADDED, DELAY, LONG, PAUSE, PERSONAL, PREFIX, QUIET, SECRET

MANY_CASES = 300
# The outcomes of the runs that no fault cut short. A fault in the first run spares it its error.
OUTCOMES = {
    "release": (["released", "succeeded"], ["succeeded"]),
    "retry": (["failed", "succeeded"], ["succeeded"]),
    "skip": (["skipped"],),
    "timeout": (["timed_out"],),
    "expire": ([],),
}


@dataclass
class Case:
    name: str
    offer: dict
    answer: dict | None = None
    calls: list[dict] = field(default_factory=list)
    runs: list[dict] = field(default_factory=list)
    heard: list[str] = field(default_factory=list)  # the jobs whose success a listener was told of
    jobs: list[Record] = field(default_factory=list)

    def named(self, name):
        return [job for job in self.jobs if job.name == PREFIX + name]

    def start_of(self, job, attempt):
        mine = (run for run in self.runs if (run["job"], run["attempt"]) == (job.id, attempt))
        return next((run["time"] for run in mine), None)


def _outcomes(job):
    """Without the runs that a fault ended, as by cutting off a job that reads the store itself."""
    return [
        attempt.outcome
        for attempt in job.attempts
        if attempt.outcome not in MISHAPS and not _met_outage(job, attempt)
    ]


def _met_outage(job, attempt):
    reads_store = job.name == "feature.adding_up"
    return reads_store and attempt.error is not None and attempt.error.type == "StoreUnavailable"


def _plain(value, job):
    return json.decode(unseal(value, job.encrypted))


class FeatureChecker:
    """It takes what concerns the cases, and leaves the rest in `other_items` and `other_notes`."""

    def __init__(self, snapshot, notes, faults):
        self._faults = faults
        self._to_monotonic = time.monotonic() - time.time()
        self._found, self._personal = [], set()
        self.jobs, self.other_items = {}, []
        for item in snapshot:
            self._look_for_clear_text(item)
            if isinstance(item, Record) and item.name.startswith(PREFIX):
                self.jobs[item.id] = item
            else:
                self.other_items.append(item)
        self._attach_parts()
        self.other_notes = [note for note in notes if not note.keys() & {"case", "alert"}]
        self.alerts = {}  # by id, in the order of their first deliveries
        for note in (note for note in notes if "alert" in note):
            self.alerts.setdefault(note["alert"], note)
        self.cases = {}
        for note in (note for note in notes if "case" in note):
            if note["event"] == "offer":
                self.cases[note["case"]] = Case(note["case"], note)
            elif note["event"] == "accepted":
                self.cases[note["case"]].answer = note
            elif note["event"] == "heard":
                self.cases[note["case"]].heard.append(note["job"])
            else:
                case = self.cases[note["case"]]
                (case.calls if note["event"] == "called" else case.runs).append(note)
        for job in self.jobs.values():
            if case := self.cases.get((_plain(job.context, job) or {}).get("case")):
                case.jobs.append(job)
            else:
                self._found.append(f"context: {job.name} {job.id} carries no case")

    def _look_for_clear_text(self, item):
        is_job = isinstance(item, Record)
        data = encode_record(item) if is_job else item.key.encode() + item.value
        if SECRET.encode() in data:
            self._found.append(f"encrypt: {item.id if is_job else item.key} has a secret in clear")
        if PERSONAL.encode() in data:
            self._personal.update(re.findall(f"{PERSONAL}([^/]+)/", data.decode()))

    def _attach_parts(self):
        wanted = {part.cell for job in self.jobs.values() for part in parts.parts_of(job)}
        cells, rest = {}, []
        for item in self.other_items:
            if not isinstance(item, Record) and item.key in wanted:
                cells[item.key] = bytes(cell_value(item, Raw))
            else:
                rest.append(item)
        self.other_items = rest
        self.jobs = {job.id: parts.attached(job, cells) for job in self.jobs.values()}
        self._found += [f"parts: {key} is missing" for key in wanted - cells.keys()]

    def violations(self):
        """Each as "rule: what happened"."""
        found = [
            *self._found,
            *self._alerts_take_turns_with_recoveries(),
            *self._hooks_were_called(),
        ]
        for case in self.cases.values():
            kind = case.offer["kind"]
            wrong = {run["context"] for run in case.runs} - {case.name}
            found += [f"context: {case.name} ran with that of {other}" for other in wrong]
            succeeded = Counter(job.id for job in case.jobs if job.state == "succeeded")
            false_news = Counter(case.heard) - succeeded
            found += [f"listener: it heard too often that {job} succeeded" for job in false_news]
            if any(job.error and job.error.type == "Crashed" for job in case.jobs):
                continue  # faults wore it out
            if case.answer and not case.jobs and kind != "erase":
                found.append(f"{kind}: {case.name} was accepted, but is gone")
            elif case.answer:
                found += [f"{kind}: {case.name} {each}" for each in getattr(self, "_" + kind)(case)]
        return found

    def _alerts_take_turns_with_recoveries(self):
        raised = set()
        for note in self.alerts.values():
            subject = note["subject"]
            if note["recovered"] != (subject in raised):
                yield f"alert: {subject} came out of turn, as {note['alert']}"
            raised = raised - {subject} if note["recovered"] else raised | {subject}

    def _hooks_were_called(self):
        """A fault may swallow any one call, but not all those of a long run."""
        if len(self.cases) >= MANY_CASES:
            if not any(case.heard for case in self.cases.values()):
                yield "listener: it was never called"
            if not self.alerts:
                yield "alert: none was raised, though many jobs failed"

    def _all_succeeded_once(self, jobs, count):
        if [_outcomes(job) for job in jobs] != [["succeeded"]] * count:
            yield f"has {[(job.name, job.state, _outcomes(job)) for job in jobs]}"

    def _debounce(self, case):
        revisions = sorted(json.decode(job.args)["revision"] for job in case.jobs)
        yield from self._all_succeeded_once(case.jobs, len(case.jobs))
        if revisions[-1] != len(case.calls) - 1:
            yield f"lost its last call, and has {revisions}"
        for revision, (call, following) in enumerate(pairwise(case.calls)):
            if revision in revisions and following["time"] - call["began"] < QUIET - CLOCK_ERROR:
                yield f"kept call {revision}, though the next came in time"
        for run in case.runs:
            if run["time"] < case.calls[run["revision"]]["began"] + QUIET - CLOCK_ERROR:
                yield f"ran call {run['revision']} without waiting"

    def _waited_after(self, case, job, attempt, seconds):
        before, after = case.start_of(job, attempt), case.start_of(job, attempt + 1)
        if before and after and after - before < seconds - CLOCK_ERROR:
            yield f"ran again {after - before:.2f} s after attempt {attempt}"

    def _breaker(self, case):
        [job] = case.jobs
        if job.state != "succeeded":
            yield f"is {job.state}"
        # A fault may keep a worker from telling the breaker of a failure that it has stored.
        workers = {pid_of(attempt.worker) for attempt in job.attempts[:2]}
        ended = case.runs[-1]["time"] if case.runs else 0
        is_disturbed = any(
            fault.is_outage or fault.worker in workers
            for fault in self._faults
            if case.offer["time"] <= fault.until and fault.began <= ended
        )
        if [each.outcome for each in job.attempts[:2]] == ["failed"] * 2 and not is_disturbed:
            yield from self._waited_after(case, job, 2, LONG)

    def _encrypt(self, case):
        secret, fails, jobs = SECRET + case.name, case.answer["fails"], case.named("sealed")
        if [job.state for job in jobs] != ["failed" if fails else "succeeded"]:
            yield f"has {[(job.state, job.error) for job in jobs]}"
        elif not fails and _plain(jobs[0].result, jobs[0]) != secret:
            yield "has another's result"
        if wrong := {run["secret"] for run in case.runs} - {secret}:
            yield f"or its hook was given {wrong}"
        yield from self._all_succeeded_once(case.named("hook"), int(fails))

    def _cancel(self, case):
        """The run that was under way may end as it likes, but no other may follow it."""
        [job] = case.jobs
        after = case.answer["time"] + CLOCK_ERROR - self._to_monotonic
        if job.state not in ("cancelled", "succeeded"):
            yield f"is {job.state}"
        if sum(attempt.finished > after for attempt in job.attempts) > 1:
            yield f"ran again after its cancel: {job.attempts}"
        if job.state == "succeeded" and job.attempts[-1].started > after:
            yield "started after its cancel"

    def _revive(self, case):
        if [job.state for job in case.jobs] != ["succeeded"]:
            yield f"has {[job.state for job in case.jobs]}"

    def _pause(self, case):
        yield from self._all_succeeded_once(case.jobs, 1)
        for run in case.runs:
            if (waited := run["time"] - case.offer["time"]) < PAUSE - CLOCK_ERROR:
                yield f"ran {waited:.2f} s into the pause of {case.jobs[0].queue}"

    def _end(self, case):
        [job], way = case.jobs, case.answer["way"]
        outcomes = _outcomes(job)
        # On a busy machine, any run may take longer than its short timeout.
        is_late = way != "expire" and outcomes[-1:] == ["timed_out"]
        state = "skipped" if way in ("skip", "expire") else "succeeded"
        if job.state != ("failed" if is_late else state):
            yield f"was to {way}, but is {job.state}"
        if not is_late and (outcomes not in OUTCOMES[way] or (way == "expire" and case.runs)):
            yield f"was to {way}, but had the runs {outcomes}"
        if job.attempts and job.attempts[0].outcome in ("released", "failed"):
            yield from self._waited_after(case, job, 1, DELAY)

    def _grow(self, case):
        yield from self._all_succeeded_once(case.jobs, ADDED + 2)
        if wrong := {run["total"] for run in case.runs if "total" in run} - {ADDED + 1}:
            yield f"added up to {wrong}"

    def _route(self, case):
        yield from self._all_succeeded_once(case.jobs, 2)
        if wrong := {run["connection"] for run in case.runs} - {case.answer["connection"]}:
            yield f"ran on {wrong}"

    def _erase(self, case):
        if case.jobs or case.name in self._personal:
            yield "is still in the store"
