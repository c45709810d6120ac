"""A state machine that mixes every feature on a real store, and compares it with the reference."""

import itertools
import sys
from collections import Counter
from functools import partial

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec import json

from jobkeel import Breaker, Concurrency, Conflict, Debounce, Rate, WrongState
from jobkeel.model.cells import cell_value
from jobkeel.model.changes import Cell, Changes
from jobkeel.model.lanes import is_line, line_of, parse_ready_lane, ready_lane
from jobkeel.model.plans import Addition, Outcome, Workflow
from jobkeel.model.records import Ending, ErrorRecord, Record
from jobkeel.policy import gates, groups, keys, leases, operations, runs, submission, timers, turns
from jobkeel.policy.cell_kinds import TIMED
from jobkeel.policy.retry import Retry
from jobkeel.policy.workers import WORKER, WorkerRecord
from jobkeel.runtime.inline import InlineWorker
from tests.conformance import reference
from tests.conformance.reference import OPEN, Batch, Chain, Job
from tests.support.policy import ManualClock

SLOT, POOL = Concurrency("slot:{subject}", 1), Concurrency("pool", 2)
RATE, BREAKER = Rate("rate", 2, per=4), Breaker("breaker", failures=1, cooldown=3)
WAIT, MAX_WAIT = 2, 3
KINDS = {
    "plain": {},
    "unique": {"unique": "{subject}", "limits": [POOL]},
    "unique_until_started": {"unique": "{subject}", "unique_until": "started"},
    "exclusive": {"limits": [SLOT, POOL]},
    "rated": {"limits": [RATE, SLOT]},
    "guarded": {"limits": [BREAKER, RATE, POOL]},
    "debounced": {"debounce": Debounce("{subject}", WAIT, MAX_WAIT), "limits": [SLOT]},
}
RUNNABLE = {*KINDS, "then"}
RETRY = Retry(tries=reference.TRIES, backoff=lambda failures: reference.BACKOFF)
WORKERS = ["first", "second"]

subjects, delays = st.integers(0, 1), st.sampled_from([0, 0, 0, 2])
steps = st.tuples(st.sampled_from(["plain", "guarded", *list(KINDS)[:-1]]), subjects, delays)
group_kinds = st.sampled_from(["chain", "chain", "batch", "cancelling batch"])
inner = steps | st.tuples(group_kinds, st.lists(steps, max_size=3))
parts = steps | st.tuples(group_kinds, st.lists(inner, max_size=3))
workflows = st.tuples(group_kinds, st.lists(parts, min_size=1, max_size=3))
endings = st.sampled_from(
    ["succeeded", "fatal", "failed", "crashed"] * 2
    + ["timed_out", "released", "skipped", "lost", "interrupted", "batch", "prepend", "append"]
)
picks = st.integers(0, 1000)
RACED = ["debounced", "unique", "exclusive", "succeeded", "failed", "add_to_batch"]
RACED += ["cancel", "delete", "retry"]
RIVALS = ["cancel_key_holders", *RACED, "claim", "cancel_batch"]


def declare(app):
    def work(subject: int, number: int) -> None: ...

    for name, options in KINDS.items():
        app.job(work, name=name, **options)
    for name in ("then", "catch", "finally"):
        app.job(lambda: None, name=name)
    app.on_failure(app.job(lambda failed: None, name="hook"))


def limits_of(job):
    return KINDS.get(job.name, {}).get("limits", [])


def among(candidates, pick):
    candidates = list(candidates)
    return [candidates[pick % len(candidates)]] if candidates else []


class Interrupted:
    """A store that lets a rival act between a decision's reads, or before its commit."""

    def __init__(self, store):
        self.inner, self.rival, self.calls_before = store, None, 0

    def __getattr__(self, name):
        if self.rival and name in ("jobs", "cells", "lane", "search", "scan_cells", "commit"):
            self.calls_before -= 1
            if self.calls_before < 0 or name == "commit":
                rival, self.rival = self.rival, None
                rival()
        return getattr(self.inner, name)


class Worker(InlineWorker):
    """It holds jobs and permits under one name, so that a rescue finds both."""

    def __init__(self, app, name):
        super().__init__(app, app.connection())
        self.id = self.name = name


class Machine(RuleBasedStateMachine):
    def __init__(self, app):
        super().__init__()
        self.app, self.connection = app, app.connection()
        if not isinstance(self.connection.store, Interrupted):
            self.connection.store = Interrupted(self.connection.store)
        self.store, self.transact = self.connection.store, self.connection.transact
        self.clock = self.connection.clock = ManualClock()
        self.connection.inline = None
        jobs, cells = self.read()
        if jobs or cells:  # an example that failed left them
            self.store.commit(Changes(deleted=list(jobs.values()), old_cells=list(cells.values())))
        self.model = reference.Reference(self.clock.now())
        self.numbers = itertools.count()
        self.running, self.stale = {}, []
        self.workers = {name: Worker(app, name) for name in WORKERS}
        self.rated_starts, self.failures, self.open_until, self.trial = [], 0, None, None

    def read(self):
        items = list(self.store.snapshot())
        jobs = {item.id: item for item in items if isinstance(item, Record)}
        return jobs, {item.key: item for item in items if isinstance(item, Cell)}

    def known_jobs(self, *states):
        return [job for job in self.model.jobs.values() if job.state in states and not job.deleted]

    def batches(self):
        return [group for group in self.model.groups.values() if isinstance(group, Batch)]

    # Enqueueing

    def build(self, shape):
        registry = self.app.registry
        if shape[0] in KINDS:
            name, subject, delay = shape
            return registry[name].bind(subject, next(self.numbers)).with_options(delay=delay)
        kind, members = shape[0], map(self.build, shape[1])
        then, catch, finally_ = (registry[name].bind() for name in ("then", "catch", "finally"))
        if kind == "chain":
            return self.app.chain(*members, catch=catch)
        return self.app.batch(
            members, then=then, catch=catch, finally_=finally_, cancel_on_failure=kind != "batch"
        )

    def prepare(self, *shapes):
        return self.app.producer.prepare([*map(self.build, shapes)], {})[1]

    def node(self, plan):
        if not isinstance(plan, Workflow):
            return Job(id=plan.id, name=plan.name, delay=plan.delay, **json.decode(plan.args))
        members = [*map(self.node, plan.members)]
        if plan.kind == "chain":
            return Chain(id=plan.id, members=members)
        return Batch(id=plan.id, members=members, cancel_on_failure=plan.cancel_on_failure)

    @initialize(shape=workflows)
    def begin(self, shape):
        self.enqueue_workflow(shape)

    @precondition(lambda self: len(self.known_jobs(*OPEN)) < 8)
    @rule(shape=workflows)
    def enqueue_workflow(self, shape):
        prepared = self.prepare(shape)
        self.connection.submit(prepared)
        self.store.rival = None
        self.model.add(self.node(prepared.plans[0]))
        prepared.fresh = False
        assert self.connection.submit(prepared)[0].duplicate

    @rule(names=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=3), subject=subjects)
    def enqueue_jobs(self, names, subject):
        model, prepared = self.model, self.prepare(*[(name, subject, 0) for name in names])
        for plan, receipt in zip(prepared.plans, self.connection.submit(prepared), strict=True):
            job = self.node(plan)
            holder = model.keys.get(job.key)
            if job.name == "debounced":
                job.due, job.latest_start = model.now + WAIT, model.now + MAX_WAIT
                if holder and (holder.has_run or holder.state == "running"):
                    holder = model.free_key(holder)
                elif holder:
                    holder.number, holder.due = job.number, min(job.due, holder.latest_start)
            assert (receipt.id, receipt.duplicate) == ((holder or job).id, holder is not None)
            if holder is None:
                model.add(job)

    @rule(pick=picks, shape=inner)
    def add_to_batch(self, pick, shape):
        for batch in among(self.batches(), pick):
            plans = self.prepare(shape).plans
            self.transact(partial(submission.add_members, key=groups.BATCH + batch.id, plans=plans))
            self.model.add(self.node(plans[0]), batch)

    # Workers

    @rule(worker=st.sampled_from(WORKERS), pick=picks, count=st.integers(1, 3))
    def claim(self, worker, pick, count):
        lanes = sorted(head.lane for head in self.store.ready_heads())
        lanes = [lane for lane in lanes if parse_ready_lane(lane).name in RUNNABLE]
        for lane in among(lanes, pick) if pick % 3 == 2 else lanes:
            for record in self.workers[worker].claim(lane, count):
                self.workers[worker].started(record)
                self.running[record.id] = record
                self.check_start(self.model.jobs[record.id], json.decode(record.args))

    def check_start(self, job, arguments):
        now, limits = self.model.now, limits_of(job)
        assert job.state == "pending" and job.has_turn and job.due <= now
        assert job.name == "then" or arguments == {"subject": job.subject, "number": job.number}
        self.model.start(job)
        running = [(o, limits_of(o)) for o in self.known_jobs("running")]
        assert sum(POOL in theirs for _, theirs in running) <= POOL.limit
        assert sum(SLOT in theirs for o, theirs in running if o.subject == job.subject) <= 1
        if RATE in limits:
            self.rated_starts.append(now)
            assert sum(start > now - RATE.per for start in self.rated_starts) <= RATE.limit
        if BREAKER in limits and self.open_until is not None:
            assert now >= self.open_until and self.trial is None
            self.trial = job

    def end_run(self, job, ending):
        self.stale.append(self.running.pop(job.id))
        self.model.end_run(job, ending)
        is_trial, has_failed = self.trial is job, ending in ("failed", "fatal", "timed_out")
        counts = job.name == "guarded" and (is_trial or self.open_until is None)
        if counts and (has_failed or ending == "succeeded"):
            self.failures = self.failures + 1 if has_failed else 0
            trips = self.failures >= BREAKER.failures
            self.open_until = self.model.now + BREAKER.cooldown if trips else None
        self.trial = None if is_trial else self.trial

    @precondition(lambda self: self.running)
    @rule(pick=picks, chosen=st.lists(endings, min_size=1, max_size=4), shape=inner)
    def write_outcomes(self, pick, chosen, shape):
        """Several in one commit, as a worker does."""
        outcomes, claimed = {}, dict(self.running)
        for ending in chosen:
            for job in among(self.known_jobs("running"), pick):
                kind = {"fatal": "failed"}.get(ending, ending)
                if ending in ("batch", "prepend", "append"):
                    outcome = Outcome(Ending.SUCCEEDED)
                    outcome.additions = self.add_from(job, ending, shape)
                    ending = "cancelled" if job.cancelling and outcome.additions else "succeeded"
                else:
                    outcome = Outcome(Ending(kind), final=ending == "fatal", error=ErrorRecord("E"))
                    outcome.delay = reference.BACKOFF * (ending == "released")
                outcomes[job.id] = outcome
                self.end_run(job, ending)

        def conclude(unit):
            unit.writer = WORKERS[pick % 2]
            current = unit.jobs(outcomes)
            for job_id, outcome in outcomes.items():
                runs.conclude(unit, current[job_id], outcome, RETRY)

        self.transact(conclude)
        for job_id, outcome in outcomes.items():
            self.free_permits(claimed[job_id], outcome.ending)

    def free_permits(self, claimed, ending):
        self.workers[claimed.worker].ended(claimed, ending)

    def add_from(self, job, where, shape):
        plans = self.prepare(shape).plans
        node = self.node(plans[0])
        around = job.around(Batch if where == "batch" else Chain)
        if where == "batch" and not around:
            return ()
        if job.cancelling:
            return (Addition(where, plans),)  # it adds nothing, and ends as cancelled
        if around:
            position = around[0].step + 1 if where == "prepend" else None
            self.model.add(node, around[0], position)
        else:
            chain = Chain(id=f"after {job.id}", members=[node], has_callbacks=False)
            self.model.add(chain, job.parent)
        return (Addition(where, plans),)

    @rule(pick=picks, chosen=st.lists(endings, min_size=1, max_size=4), shape=inner)
    def work(self, pick, chosen, shape):
        self.claim(WORKERS[0], pick, 2)
        self.write_outcomes(pick, chosen, shape)

    @precondition(lambda self: self.running)
    @rule(pick=picks)
    def note_start(self, pick):
        for job_id in among(self.running, pick):
            self.transact(lambda unit: runs.record_progress(unit, unit.job(job_id), unit.now, None))  # noqa: B023

    @precondition(lambda self: self.running)
    @rule(worker=st.sampled_from(WORKERS))
    def lose_worker(self, worker):
        record = WorkerRecord(id=worker, host="", pid=0, started=0)
        self.transact(partial(leases.renew, worker=record, lease=0))
        for rescued in self.transact(partial(leases.rescue, worker_id=worker)):
            self.end_run(self.model.jobs[rescued.id], rescued.attempts[-1].outcome)
        self.workers[worker] = Worker(self.app, worker)
        assert worker not in [record.worker for record in self.running.values()]

    @precondition(lambda self: self.stale)
    @rule(pick=picks, ending=st.sampled_from([Ending.SUCCEEDED, Ending.FAILED]))
    def write_stale_outcome(self, pick, ending):
        [claimed] = among(self.stale, pick)
        assert not runs.is_same_run(claimed, self.connection.unit_of_work().job(claimed.id))
        conclude = partial(runs.conclude, claimed=claimed, outcome=Outcome(ending), retry=RETRY)
        with pytest.raises(Conflict):
            self.transact(conclude, patience=0)

    @rule(seconds=st.integers(1, 5))
    def pass_time(self, seconds):
        self.clock.moment = self.model.now = self.clock.now() + seconds
        self.transact(timers.admit_due)
        while due := self.store.due_cells(self.clock.now(), 1000, TIMED):
            self.transact(partial(timers.fire_timers, keys=[cell.key for cell in due]))

    # Operators

    def act(self, action, job, is_allowed, effect):
        """Whether it is allowed is asked afterwards, as a rival may come first."""

        def decide(unit):
            if (record := unit.job(job.id)) is None:
                raise WrongState("deleted")
            action(unit, record)

        try:
            self.transact(decide)
        except WrongState:
            assert job.deleted or not is_allowed(job)
        else:
            assert is_allowed(job)
            effect(job)

    @rule(pick=picks)
    def cancel(self, pick):
        for job in among(self.known_jobs(*OPEN, "failed"), pick):
            self.act(operations.cancel, job, lambda job: job.state in OPEN, self.model.cancel)

    @rule(pick=picks)
    def delete(self, pick):
        for job in among(self.known_jobs(*OPEN, "failed", "skipped"), pick):
            self.act(operations.delete, job, lambda job: job.state != "running", self.model.delete)

    @precondition(lambda self: self.known_jobs(*reference.BROKEN))
    @rule(pick=picks)
    def retry(self, pick):
        failed = self.known_jobs("failed") if pick % 2 == 0 else []
        for job in among(failed or self.known_jobs(*reference.BROKEN), pick // 2):
            self.act(operations.retry, job, self.model.may_retry, self.model.retry)

    @rule(pick=picks)
    def cancel_batch(self, pick):
        for batch in among([batch for batch in self.batches() if not batch.complete], pick):
            self.app.cancel_batch(batch.id)
            self.model.cancel_batch(batch)

    # Races

    def cancel_key_holders(self, pick):
        for job in list(self.model.keys.values()):
            self.act(operations.cancel, job, lambda job: job.state in OPEN, self.model.cancel)
            self.settle()

    def end_one(self, pick, ending):
        """As a worker's write does, it leaves a job that is no longer its own."""
        for job in among(self.known_jobs("running"), pick):
            claimed, outcome = self.running[job.id], Outcome(Ending(ending), error=ErrorRecord("E"))

            def conclude(unit, claimed=claimed, outcome=outcome):
                unit.writer = claimed.worker
                if is_own := runs.is_same_run(claimed, current := unit.job(claimed.id)):
                    runs.conclude(unit, current, outcome, RETRY)
                return is_own

            if self.transact(conclude):
                self.end_run(job, ending)
                self.free_permits(claimed, outcome.ending)

    def operation(self, name, pick, shape, subject):
        if name in KINDS:
            return partial(self.enqueue_jobs, [name], subject)
        if name in ("succeeded", "failed"):
            return partial(self.end_one, pick, name)
        if name == "add_to_batch":
            return partial(self.add_to_batch, pick, shape)
        if name == "claim":
            return partial(self.claim, WORKERS[1], pick, 2)
        return partial(getattr(self, name), pick)

    @rule(
        names=st.tuples(st.sampled_from(RACED), st.sampled_from(RIVALS)),
        chosen=st.tuples(picks, picks),
        shape=inner,
        subject=subjects,
        after=st.integers(1, 4),
    )
    def race(self, names, chosen, shape, subject, after):
        """The rival commits first, so the outcome must be that of the two in that order."""
        own, rival = (
            self.operation(*each, shape, subject) for each in zip(names, chosen, strict=True)
        )

        def interfere():
            rival()
            self.settle()

        self.store.rival, self.store.calls_before = interfere, after
        try:
            own()
        finally:
            self.store.rival = None

    @rule(subject=subjects, rival=st.sampled_from(RIVALS), pick=picks, shape=inner)
    def race_with_a_repeated_call(self, subject, rival, pick, shape):
        self.enqueue_jobs(["debounced"], subject)
        self.race(("debounced", rival), (pick, pick), shape, subject, after=1)

    # What must always hold

    def finish_cancels(self):
        """A wide batch's members are cancelled by its timer, which is due at once."""
        while due := self.store.due_cells(self.clock.now(), 1000, [groups.BATCH]):
            self.transact(partial(timers.fire_timers, keys=[cell.key for cell in due]))

    def settle(self):
        """Apply the reference's rules, and learn the ids of the `then` jobs that those queue."""
        model = self.model
        model.settle()
        self.finish_cancels()
        records = self.read()[0].values() if model.unnamed else ()
        new = [job for job in records if job.name == "then" and job.id not in model.jobs]
        for batch, then in model.unnamed:
            ids = [job.id for job in new if job.subject == groups.BATCH + batch.id]
            assert len(ids) == 1, "a completion queues one `then`"
            del model.jobs[then.id]
            then.id, model.jobs[ids[0]] = ids[0], then
        model.unnamed.clear()

    @invariant()
    def agrees_with_the_reference(self):
        self.settle()
        jobs, cells = self.read()
        self.check_jobs(jobs)
        self.check_batches()
        self.check_keys(cells)
        self.check_gates(jobs.values(), cells)

    def check_jobs(self, jobs):
        own = {job.id: job for job in self.model.jobs.values() if not job.deleted}
        assert {job.id for job in jobs.values() if job.name in RUNNABLE} == own.keys()
        for job in own.values():
            record, allowed = jobs[job.id], [job.state]
            if job.state == "pending" and not job.has_turn:
                allowed = ["waiting"]
            elif job.state == "pending" and job.due > self.model.now:
                allowed = ["scheduled"]
            elif job.state == "pending":
                allowed = ["waiting" if is_line(record.lane) else "ready"]
            assert record.state in allowed and record.cancelling == job.cancelling, job
        follow_ups = Counter(
            (job.name, job.failure.id if job.name == "hook" else job.subject.partition(":")[2])
            for job in jobs.values()
            if job.name not in RUNNABLE
        )
        assert follow_ups == self.model.follow_ups

    def check_batches(self):
        infos = {info.id: info for info in self.app.batches(1000)}
        for batch in self.batches():
            info, states = infos[batch.id], Counter(job.state for job in batch.jobs())
            assert (info.total, info.pending) == (states.total(), sum(states[s] for s in OPEN))
            for state in ("succeeded", "failed", "cancelled", "skipped"):
                assert getattr(info, state) == states[state]

    def check_keys(self, cells):
        held = [cell for key, cell in cells.items() if key.startswith(keys.KEY)]
        holders = sorted(cell_value(cell, keys.Holder).job for cell in held)
        assert holders == sorted(job.id for job in self.model.keys.values())

    def check_gates(self, jobs, cells):
        turn_cells = {key for key in cells if key.startswith(turns.TURN)}
        assert turn_cells == {key for job in jobs for key in job.turns}
        rechecks = [c for key, c in cells.items() if key.startswith(gates.RECHECK)]
        rechecked = {key for cell in rechecks for key in cell_value(cell, gates.Recheck).gates}
        for key, limit in {limit.gate: limit for job in jobs for limit in job.limits}.items():
            gate = cell_value(cells[key], gates.Gate) if key in cells else gates.Gate(limit)
            under = [job for job in jobs if key in [each.gate for each in job.limits]]
            if limit.kind == "concurrency":
                assert gate.shares == Counter(job.worker for job in under if job.worker)
            if key not in rechecked:
                waiting = {ready_lane(j) for j in under if j.lane == line_of(key, ready_lane(j))}
                assert waiting <= gate.lines.keys(), "a line is forgotten"
                will_move = gate.shares or (key in cells and cells[key].due is not None)
                assert not waiting or will_move, "a job waits for nothing"

    def finish(self):
        """Every job ends, and in time nothing at all is left."""
        for _ in range(200):
            if not self.known_jobs(*OPEN):
                break
            self.claim(WORKERS[0], 0, 100)
            self.settle()
            self.write_outcomes(0, ["succeeded"] * len(self.running), None)
            self.settle()
            self.pass_time(5)
        assert not self.known_jobs(*OPEN)
        self.agrees_with_the_reference()
        self.app.forget_all(state=["ready", "succeeded", "failed", "cancelled"])
        self.pass_time(4 * 86400)
        self.pass_time(5)  # for the timers that those timers set
        self.transact(lambda unit: [*map(unit.delete, self.store.expired(unit.now, 1000))])
        jobs, cells = self.read()
        assert not jobs
        assert not [key for key in cells if not key.startswith((WORKER, "rollup"))]

    def teardown(self):
        if sys.exception() is None:
            self.finish()
