"""Storing new jobs and workflows."""

from collections.abc import Iterator

from msgspec import Struct

from jobkeel.errors import BatchNotFound, KeyReused
from jobkeel.model.ids import digest
from jobkeel.model.lanes import ready_lane
from jobkeel.model.plans import Addition, Plan, Receipt, Submission, Workflow
from jobkeel.model.records import Place, Previous, Record, State
from jobkeel.policy import gates, groups, keys, lifecycle
from jobkeel.policy.groups import Batch, Chain, Step
from jobkeel.policy.ledger import Ledger

ONCE, DEFERRED = "once:", "deferred:"
IDEMPOTENCY_PERIOD = 24 * 3600.0


class Once(Struct):
    fingerprint: str
    ids: list[str]


def group_key(workflow: Workflow) -> str:
    return f"{workflow.kind}:{workflow.id}"


def drafts(plans: list[Plan]) -> Iterator[Record]:
    for plan in plans:
        if isinstance(plan, Record):
            yield plan
        else:
            yield from drafts(plan.members)


def replay(ledger: Ledger, submission: Submission) -> list[Receipt] | None:
    """The receipts of an earlier submission with the same idempotency key."""
    if submission.key is None:
        return None
    once = ledger.cell(ONCE + digest(submission.key), Once)
    if once is None:
        return None
    if once.fingerprint != submission.fingerprint:
        raise KeyReused("This idempotency key was used for another request in the last 24 hours.")
    return [Receipt(job_id, duplicate=True) for job_id in once.ids]


def submit(ledger: Ledger, submission: Submission) -> list[Receipt]:
    """Store each plan, unless its id or its key is taken."""
    if (replayed := replay(ledger, submission)) is not None:
        return replayed
    lifecycle.preload(ledger, drafts(submission.plans))
    taken = set() if submission.fresh else _taken_ids(ledger, submission.plans)
    receipts = []
    for plan in submission.plans:
        if plan.id in taken or plan.id in ledger.after:
            receipts.append(Receipt(plan.id, duplicate=True))
        elif isinstance(plan, Record):
            receipts.append(_submit_job(ledger, plan, submission.keep_duplicates))
        else:
            insert(ledger, plan, ())
            receipts.append(Receipt(plan.id))
    if submission.key is not None:
        once = Once(submission.fingerprint, [receipt.id for receipt in receipts])
        ledger.save_cell(ONCE + digest(submission.key), once, ledger.now + IDEMPOTENCY_PERIOD)
    return receipts


def defer(ledger: Ledger, submission: Submission) -> None:
    """Store a submission whole, for a worker to submit. It locks nothing that others use."""
    key = DEFERRED + ledger.new_id()
    ledger.expect_new_cell(key)
    ledger.save_cell(key, submission, ledger.now)
    ledger.hints = True


def _taken_ids(ledger: Ledger, plans: list[Plan]) -> set[str]:
    ledger.fresh = False
    jobs = ledger.jobs(plan.id for plan in plans if isinstance(plan, Record))
    workflows = [plan for plan in plans if isinstance(plan, Workflow)]
    return {*jobs, *(plan.id for plan in workflows if groups.look(ledger, group_key(plan)))}


def _submit_job(ledger: Ledger, draft: Record, keep_duplicates: bool) -> Receipt:
    if draft.key is None:
        lifecycle.admit(ledger, ledger.add(draft))
        return Receipt(draft.id)
    held = keys.holder(ledger, draft)
    if held and (draft.key.mode != "debounce" or _absorb(ledger, held, draft, draft.key.wait)):
        if keep_duplicates:
            lifecycle.skip_duplicate(ledger, ledger.add(draft), held.job)
        return Receipt(held.job, duplicate=True)
    job = ledger.add(draft)
    job.delay = max(job.delay, draft.key.wait)
    keys.take(ledger, job)
    lifecycle.admit(ledger, job)
    return Receipt(job.id)


def _absorb(ledger: Ledger, held: keys.Holder, draft: Record, wait: float) -> bool:
    """Give a debounced job the newest arguments and a later start, unless it has begun."""
    stored = ledger.job(held.job)
    if stored is None or stored.state is State.RUNNING or stored.runs:
        return False
    job = ledger.edit(stored)
    job.args, job.parameters, job.encrypted = draft.args, draft.parameters, draft.encrypted
    job.correlation_id, job.trace = draft.correlation_id, draft.trace
    if held.until is not None and held.until <= ledger.now and job.limits == draft.limits:
        # It is overdue, so it keeps its permits or its place among the waiters.
        job.lane = ready_lane(job) if job.state is State.READY else job.lane
        return True
    gates.leave(ledger, job)
    job.limits = draft.limits
    job.due = max(ledger.now + max(wait, draft.delay), draft.due)
    if held.until is not None:
        job.due = min(job.due, held.until)
    lifecycle.admit(ledger, job)
    return True


def insert(ledger: Ledger, plan: Plan, places: tuple[Place, ...]) -> None:
    """Store a workflow, or one part of it, inside the groups at `places`."""
    if isinstance(plan, Record):
        job = ledger.add(plan)
        job.places = places
        groups.count_new(ledger, job)
        lifecycle.take_key_and_admit(ledger, job)
        return
    key = group_key(plan)
    group = Chain(created=ledger.now) if plan.kind == "chain" else Batch(created=ledger.now)
    group.places, group.has_callbacks = places, bool(plan.callbacks)
    ledger.expect_new_cell(key)
    ledger.save_cell(key, group)
    if plan.callbacks:
        ledger.expect_new_cell(groups.CALLBACKS + key)
        ledger.save_cell(groups.CALLBACKS + key, plan.callbacks)
    groups.start_in_turn(ledger, key)
    if isinstance(group, Chain):
        add_steps(ledger, key, plan.members, next_in_line=False)
    else:
        group.name, group.cancel_on_failure = plan.name, plan.cancel_on_failure
        add_members(ledger, key, plan.members)


def add_members(ledger: Ledger, key: str, plans: list[Plan]) -> None:
    if not isinstance(batch := groups.touch(ledger, key), Batch):
        raise BatchNotFound(f"There is no batch {key.removeprefix(groups.BATCH)!r}.")
    places = (*batch.places, Place(key))
    for plan in plans:
        insert(ledger, plan, places)


def add_steps(ledger: Ledger, key: str, plans: list[Plan], *, next_in_line: bool) -> None:
    if not isinstance(chain := groups.touch(ledger, key), Chain):
        return
    new = {chain.numbered + offset: Step() for offset in range(len(plans))}
    chain.numbered += len(plans)
    old = list(chain.steps.items())
    cut = 1 if next_in_line else len(old)
    chain.steps = dict(old[:cut]) | new | dict(old[cut:])
    for number, plan in zip(new, plans, strict=True):
        insert(ledger, plan, (*chain.places, Place(key, number)))


def add_from_job(ledger: Ledger, job: Record, additions: tuple[Addition, ...]) -> None:
    """Store what a job added to its batch or its chain, as it succeeds."""
    own_chain: list[Plan] = []
    for addition in additions:
        lifecycle.preload(ledger, drafts(addition.plans))
        if addition.where == "batch":
            add_members(ledger, innermost(job, groups.BATCH) or "", addition.plans)
        elif key := innermost(job, groups.CHAIN):
            add_steps(ledger, key, addition.plans, next_in_line=addition.where == "prepend")
        else:
            position = 0 if addition.where == "prepend" else len(own_chain)
            own_chain[position:position] = addition.plans
    if own_chain:
        workflow = Workflow("chain", ledger.new_id(), own_chain)
        insert(ledger, workflow, job.places)
        for draft in drafts(own_chain[:1]):
            ledger.after[draft.id].previous = Previous(job.name, job.result, job.encrypted)


def innermost(job: Record, prefix: str) -> str | None:
    """The key of the nearest chain or batch around the job."""
    inside_out = (place.group for place in reversed(job.places))
    return next((key for key in inside_out if key.startswith(prefix)), None)
