"""Storing new jobs and workflows."""

from msgspec import Struct

from jobkeel.errors import BatchNotFound, KeyReused
from jobkeel.model.ids import digest
from jobkeel.model.lanes import ready_lane
from jobkeel.model.plans import Addition, Plan, Receipt, Submission, Workflow, drafts, inherit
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


def replay(ledger: Ledger, submission: Submission) -> list[Receipt] | None:
    """The receipts of an earlier submission with the same idempotency key."""
    if submission.key is None:
        return None
    once = ledger.cell(ONCE + digest(submission.key), Once)
    if once is None:
        return None
    # An encrypted job has one fingerprint for each encryption key.
    if set(once.fingerprint.split(" ")).isdisjoint(submission.fingerprint.split(" ")):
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


def submit_deferred(ledger: Ledger, key: str) -> None:
    if deferred := ledger.cell(key, Submission):
        submit(ledger, deferred)
    ledger.delete_cell(key)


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
        lifecycle.join_workflow(ledger, ledger.add(plan), places)
        return
    key = group_key(plan)
    group = _open_group(ledger, plan, places)
    if isinstance(group, Chain):
        _add_steps(ledger, key, group, plan.members, next_in_line=False)
    else:
        _add_members(ledger, key, group, plan.members, numbered=True)


def _open_group(ledger: Ledger, plan: Workflow, places: tuple[Place, ...]) -> Chain | Batch:
    key, group = group_key(plan), (Chain if plan.kind == "chain" else Batch)(created=ledger.now)
    group.places, group.options, group.has_callbacks = places, plan.options, bool(plan.callbacks)
    if isinstance(group, Batch):
        group.name, group.cancel_on_failure = plan.name, plan.cancel_on_failure
    ledger.expect_new_cell(key)
    ledger.save_cell(key, group)
    if plan.callbacks:
        ledger.expect_new_cell(groups.CALLBACKS + key)
        ledger.save_cell(groups.CALLBACKS + key, plan.callbacks)
    groups.start_in_turn(ledger, key)
    return group


def add_members(ledger: Ledger, key: str, plans: list[Plan], *, numbered: bool = True) -> None:
    if not isinstance(batch := groups.touch(ledger, key), Batch):
        raise BatchNotFound(f"There is no batch {key.removeprefix(groups.BATCH)!r}.")
    for plan in plans:
        inherit(plan, batch.options)
    _add_members(ledger, key, batch, plans, numbered=numbered)


def _add_members(
    ledger: Ledger, key: str, batch: Batch, plans: list[Plan], *, numbered: bool
) -> None:
    for plan in plans:
        batch.numbered += numbered
        insert(ledger, plan, (*batch.places, Place(key, batch.numbered if numbered else 0)))


def _add_steps(
    ledger: Ledger, key: str, chain: Chain, plans: list[Plan], *, next_in_line: bool
) -> None:
    if not plans:
        return
    first, end = chain.numbered, chain.numbered + len(plans)
    chain.numbered = end
    chain.has_groups |= any(isinstance(plan, Workflow) for plan in plans)
    if next_in_line and chain.order:
        present, rest = chain.order[0]
        later = [(present + 1, rest)] if present + 1 < rest else []
        chain.order[:1] = [(present, present + 1), (first, end), *later]
    elif chain.order and chain.order[-1][1] == first:
        chain.order[-1] = (chain.order[-1][0], end)
    else:
        chain.order.append((first, end))
    for number, plan in enumerate(plans, first):
        groups.edit_page(ledger, key, chain, number)[number] = Step()
        insert(ledger, plan, (*chain.places, Place(key, number)))


def add_from_job(ledger: Ledger, job: Record, additions: tuple[Addition, ...]) -> None:
    """Store what a job added to its batch or its chain, as it succeeds."""
    own_chain: list[Plan] = []
    for addition in additions:
        plans, is_next = addition.plans, addition.where == "prepend"
        lifecycle.preload(ledger, drafts(plans))
        if addition.where == "batch":
            add_members(ledger, groups.innermost(job, groups.BATCH) or "", plans, numbered=False)
        elif (key := groups.innermost(job, groups.CHAIN)) is None:
            own_chain = plans + own_chain if is_next else own_chain + plans
        elif isinstance(chain := groups.touch(ledger, key), Chain):
            for plan in plans:
                inherit(plan, chain.options)
            _add_steps(ledger, key, chain, plans, next_in_line=is_next)
    if own_chain:
        _start_chain_after(ledger, job, own_chain)


def _start_chain_after(ledger: Ledger, job: Record, steps: list[Plan]) -> None:
    plan = Workflow("chain", ledger.new_id(), steps)
    if job.places and (around := groups.look(ledger, job.places[-1].group)):
        inherit(plan, around.options)
    job.continued_by, chain = group_key(plan), _open_group(ledger, plan, job.places)
    assert isinstance(chain, Chain)
    chain.continues = chain.last = job.id
    groups.give_input(ledger, chain, Previous(job.name, job.result, job.encrypted))
    _add_steps(ledger, job.continued_by, chain, steps, next_in_line=False)
