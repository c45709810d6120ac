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
        return [job for member in self.members for job in member.jobs()]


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


def any_in(node, states):
    return any(job.state in states for job in node.jobs())


class Reference:
    def __init__(self, now):
        self.now = now
        self.jobs = {}  # in order of arrival
        self.groups = {}
        self.roots = []
        self.keys = {}
        self.follow_ups = Counter()  # by (occasion, the id of the job or group)

    def add(self, node, parent=None, position=None):
        """Add a tree whose members are still loose."""
        node.parent = parent
        siblings = parent.members if parent else self.roots
        siblings.insert(len(siblings) if position is None else position, node)
        if isinstance(node, Job):
            self.jobs[node.id] = node
            self.take_key(node)
            return
        self.groups[node.id] = node
        members, node.members = node.members, []
        for member in members:
            self.add(member, node)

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
                batch.cancelled |= batch.cancel_on_failure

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
        for batch in job.around(Batch):
            batch.cancelled = False

    def settle(self):
        """Apply the rules of chains and batches until they change nothing."""
        batches = [group for group in self.groups.values() if isinstance(group, Batch)]
        while True:
            before = [job.state for job in self.jobs.values()]
            for root in self.roots:
                self._give_turn(root)
            if before == [job.state for job in self.jobs.values()]:
                for job in [job for batch in batches if batch.cancelled for job in batch.jobs()]:
                    self.cancel(job)
            if before == [job.state for job in self.jobs.values()]:
                break
        for batch in batches:
            self._call_back(batch)

    def _give_turn(self, node):
        node.has_turn = True
        if isinstance(node, Job):
            if node.state == "pending" and node.delay:
                node.due, node.delay = self.now + node.delay, 0
        elif isinstance(node, Batch):
            for member in node.members:
                self._give_turn(member)
        else:
            self._move_on(node)
            for member in node.members[: node.step + 1]:
                self._give_turn(member)

    def _move_on(self, chain):
        while chain.step < len(chain.members):
            step = chain.members[chain.step]
            later = [job for member in chain.members[chain.step + 1 :] for job in member.jobs()]
            is_open, is_broken = any_in(step, OPEN), any_in(step, BROKEN)
            if is_broken and not is_open:
                self._stop(chain, later, has_failed=any_in(step, ["failed"]))
            elif is_open and not is_broken:
                chain.stopped = False
                for job in self.jobs.values():
                    if job.abandoned_by is chain:
                        job.state, job.abandoned_by, job.failures, job.crashes = (
                            "pending",
                            None,
                            0,
                            0,
                        )
                        self.take_key(job)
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

    def _call_back(self, batch):
        if any_in(batch, ["failed"]) and not batch.caught:
            batch.caught = True
            self.follow_ups["catch", batch.id] += 1
        was_complete, batch.complete = batch.complete, batch.has_turn and not any_in(batch, OPEN)
        if batch.complete and not was_complete:
            self.follow_ups["finally", batch.id] += 1
            if not batch.cancelled and not any_in(batch, BROKEN):
                self.follow_ups["then", batch.id] += 1
