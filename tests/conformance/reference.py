"""What workflows, keys and retries should do, as plain trees in memory.

It shares no code with the policy, and keeps no counters: it looks at the whole tree each time.
"""

from collections import Counter
from dataclasses import dataclass, field

TRIES, BACKOFF, CRASHES = 2, 1, 3
OPEN, BROKEN = ("pending", "running"), ("failed", "cancelled")


@dataclass(eq=False, kw_only=True)
class Node:
    id: str
    parent: "Group | None" = field(default=None, repr=False)
    has_turn: bool = False

    def work(self):
        """The jobs that the group around it waits for."""
        return self.jobs()

    def around(self, kind):
        """The groups of this kind that it is in, innermost first."""
        if self.parent is None:
            return []
        return [self.parent] * isinstance(self.parent, kind) + self.parent.around(kind)


@dataclass(eq=False, kw_only=True)
class Job(Node):
    name: str
    subject: int
    number: int
    delay: float = 0
    due: float = 0
    state: str = "pending"
    failures: int = 0
    crashes: int = 0
    has_run: bool = False
    cancelling: bool = False
    deleted: bool = False
    abandoned_by: "Chain | None" = field(default=None, repr=False)
    latest_start: float = 0  # of a debounced job

    @property
    def key(self):
        return (self.name, self.subject) if self.name.startswith(("unique", "debounce")) else None

    def jobs(self):
        return [self]


@dataclass(eq=False, kw_only=True)
class Group(Node):
    members: list = field(default_factory=list)
    has_callbacks: bool = True

    def jobs(self):
        return [job for member in self.members for job in member.work()]


@dataclass(eq=False, kw_only=True)
class Chain(Group):
    step: int = 0
    stopped: bool = False


@dataclass(eq=False, kw_only=True)
class Batch(Group):
    cancel_on_failure: bool = False
    cancelled: bool = False
    caught: bool = False
    complete: bool = False
    must_cancel: bool = False
    by_failure: bool = False
    thens: list = field(default_factory=list)

    def work(self):
        return self.jobs() + self.thens


def any_in(jobs, states):
    return any(job.state in states for job in jobs)


class Reference:
    def __init__(self, now):
        self.now = now
        self.jobs = {}  # in order of arrival
        self.groups = {}
        self.roots = []
        self.keys = {}
        self.unnamed = []  # (batch, its `then`), until the store shows the id
        self.follow_ups = Counter()  # by (occasion, the id of the job or group)

    def add(self, node, parent=None, position=None):
        """Add a tree whose members are still loose."""
        node.parent = parent
        siblings = parent.members if parent else self.roots
        siblings.insert(len(siblings) if position is None else position, node)
        if isinstance(node, Job):
            self.jobs[node.id] = node
            self.enter(node, node.around(Batch))
            return
        self.groups[node.id] = node
        members, node.members = node.members, []
        for member in members:
            self.add(member, node)

    def enter(self, job, batches):
        if any(batch.cancelled for batch in batches):
            job.state = "cancelled"
            return
        self.take_key(job)
        for chain in reversed(job.around(Chain)):
            if any(job in member.work() for member in chain.members[chain.step + 1 :]):
                if chain.stopped and job.state == "pending":
                    self.end(job, "skipped")
                    job.abandoned_by = chain
                break

    def take_key(self, job):
        if job.key and self.keys.setdefault(job.key, job) is not job:
            job.state = "skipped"

    def free_key(self, job):
        if self.keys.get(job.key) is job:
            del self.keys[job.key]

    def start(self, job):
        job.state = "running"
        if job.name == "unique_until_started":
            self.free_key(job)

    def end(self, job, state):
        job.state, job.cancelling = state, False
        self.free_key(job)
        if state == "failed":
            self.follow_ups["hook", job.id] += 1
            for batch in job.around(Batch):
                if batch.cancel_on_failure:
                    batch.by_failure |= not batch.cancelled
                    batch.cancelled = batch.must_cancel = True

    def end_run(self, job, ending):
        job.has_run |= ending != "returned"
        job.failures += ending in ("failed", "timed_out")
        job.crashes += ending == "crashed"
        if ending == "succeeded":
            self.end(job, ending)
        elif job.cancelling:
            self.end(job, "cancelled")
        elif ending == "skipped":
            self.end(job, ending)
        elif ending == "fatal" or job.failures == TRIES or job.crashes == CRASHES:
            self.end(job, "failed")
        else:
            job.state = "pending"
            if ending in ("failed", "timed_out", "released"):
                job.due = self.now + BACKOFF

    def cancel(self, job):
        if job.state == "running":
            job.cancelling = True
        elif job.state == "pending":
            self.end(job, "cancelled")

    def delete(self, job):
        if job.state == "pending" or job.abandoned_by:
            self.end(job, "cancelled")
        job.deleted, job.abandoned_by = True, None

    def may_retry(self, job):
        is_key_taken = job.name == "unique" and job.key in self.keys
        return job.state in BROKEN and not is_key_taken

    def retry(self, job):
        job.state, job.failures, job.crashes = "pending", 0, 0
        if job.name == "unique":
            self.take_key(job)

    def cancel_batch(self, batch):
        batch.cancelled = batch.must_cancel = True
        batch.by_failure = False

    def settle(self):
        """Apply the rules of chains and batches, from the inside out, until nothing changes."""
        before = None
        while before != (before := [job.state for job in self.jobs.values()]):
            for root in self.roots:
                self._settle(root, has_turn=True)

    def _settle(self, node, has_turn):
        node.has_turn = has_turn
        if isinstance(node, Batch):
            self._settle_batch(node)
        elif isinstance(node, Chain):
            self._settle_chain(node)
        elif has_turn and node.state == "pending" and node.delay:
            node.due, node.delay = self.now + node.delay, 0

    def _settle_batch(self, batch):
        for member in batch.members:
            self._settle(member, batch.has_turn)
        if any_in(batch.jobs(), ["failed"]) and not batch.caught:
            batch.caught = True
            self.follow_ups["catch", batch.id] += 1
        if batch.must_cancel:
            batch.must_cancel = False
            for job in batch.jobs():
                self.cancel(job)
            self._settle_batch(batch)
            return
        was_complete = batch.complete
        batch.complete = batch.has_turn and not any_in(batch.jobs(), OPEN)
        if batch.complete and not was_complete:
            self.follow_ups["finally", batch.id] += 1
            if not any_in(batch.jobs(), BROKEN) and (batch.by_failure or not batch.cancelled):
                batch.cancelled = batch.by_failure = False
                self._call_then(batch)

    def _call_then(self, batch):
        then = Job(id=object(), name="then", subject=0, number=0, parent=batch.parent)
        then.has_turn, self.jobs[then.id] = True, then
        batch.thens.append(then)
        self.unnamed.append((batch, then))
        self.enter(then, then.around(Batch))

    def _settle_chain(self, chain):
        while True:
            for position, member in enumerate(chain.members):
                self._settle(member, chain.has_turn and position <= chain.step)
            if not chain.has_turn or chain.step == len(chain.members):
                return
            step = chain.members[chain.step].work()
            later = [job for member in chain.members[chain.step + 1 :] for job in member.work()]
            is_open, is_broken = any_in(step, OPEN), any_in(step, BROKEN)
            if is_broken and not is_open:
                self._stop(chain, later, has_failed=any_in(step, ["failed"]))
            elif chain.stopped and not is_broken:
                self._resume(chain)
            if is_open or is_broken:
                return
            chain.step += 1

    def _stop(self, chain, later, has_failed):
        for job in later:
            if job.state == "pending":
                self.end(job, "skipped")
                job.abandoned_by = chain
        if has_failed and chain.has_callbacks and not chain.stopped:
            self.follow_ups["catch", chain.id] += 1
        chain.stopped = True

    def _resume(self, chain):
        chain.stopped, outer = False, chain.around(Batch)
        for job in self.jobs.values():
            if job.abandoned_by is chain:
                job.state, job.abandoned_by, job.failures, job.crashes = "pending", None, 0, 0
                self.enter(job, [batch for batch in job.around(Batch) if batch not in outer])
