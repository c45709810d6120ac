"""Storing new jobs and workflows."""

from itertools import islice

from msgspec import Struct

from jobkeel.errors import BatchNotFound, KeyReused
from jobkeel.model.ids import digest
from jobkeel.model.plans import Addition, Plan, Receipt, Submission, Workflow, drafts, inherit
from jobkeel.model.records import Expiry, Place, Previous, Record, State
from jobkeel.policy import groups, keys, lifecycle, signals, staging
from jobkeel.policy.groups import Batch, Chain, Step
from jobkeel.policy.unit_of_work import UnitOfWork

ONCE, DEFERRED = "once:", "deferred:"
SCHEDULE_CHANGE = "schedule-change:"
IDEMPOTENCY_PERIOD = 24 * 3600.0


class Once(Struct, omit_defaults=True):
    fingerprint: str
    ids: list[str]
    signalled: str = ""  # the job that a signal was sent to


def group_key(workflow: Workflow) -> str:
    return f"{workflow.kind}:{workflow.id}"


def replay(unit: UnitOfWork, submission: Submission) -> list[Receipt] | None:
    """The receipts of an earlier submission with the same idempotency key."""
    if submission.key is None:
        return None
    once = unit.cell(ONCE + digest(submission.key), Once)
    if once is None:
        return None
    # An encrypted job has one fingerprint for each encryption key.
    if set(once.fingerprint.split(" ")).isdisjoint(submission.fingerprint.split(" ")):
        raise KeyReused("This idempotency key was used for another request in the last 24 hours.")
    return [Receipt(job_id, duplicate=True) for job_id in once.ids]


def submit(unit: UnitOfWork, submission: Submission) -> list[Receipt]:
    """Store each plan, unless its id or its key is taken."""
    if (replayed := replay(unit, submission)) is not None:
        return replayed
    lifecycle.preload(unit, islice(drafts(submission.plans), staging.MOST_AT_ONCE))
    taken = set() if submission.fresh else _taken_ids(unit, submission.plans)
    receipts = []
    if submission.signal is not None:
        signals.send(unit, submission.signal, is_accepted=submission.keep_duplicates)
    if submission.schedule is not None:  # a cell of its own, which locks nothing that others use
        unit.expect_new_cell(key := SCHEDULE_CHANGE + unit.new_id())
        unit.save_cell(key, submission.schedule, unit.now)
        unit.hints = True
    for plan in submission.plans:
        if plan.id in taken or plan.id in unit.after:
            receipts.append(Receipt(plan.id, duplicate=True))
        elif isinstance(plan, Record):
            if len(unit.after) >= staging.MOST_AT_ONCE and staging.put_off(unit, plan, ()):
                receipts.append(Receipt(plan.id, None if plan.key else False))
            else:
                receipts.append(_submit_job(unit, plan, submission.keep_duplicates))
        else:
            insert(unit, plan, ())
            receipts.append(Receipt(plan.id))
    if submission.key is not None:
        once = Once(submission.fingerprint, [receipt.id for receipt in receipts])
        once.signalled = submission.signal.job if submission.signal else ""
        unit.save_cell(ONCE + digest(submission.key), once, unit.now + IDEMPOTENCY_PERIOD)
    return receipts


def defer(unit: UnitOfWork, submission: Submission) -> None:
    """Store a submission whole, for a worker to submit. It locks nothing that others use."""
    key = DEFERRED + unit.new_id()
    unit.expect_new_cell(key)
    unit.save_cell(key, submission, unit.now)
    unit.hints = True


def on_deferred_timers(unit: UnitOfWork, keys: list[str]) -> None:
    for key in keys:
        if deferred := unit.cell(key, Submission):
            submit(unit, deferred)
        unit.delete_cell(key)


def _taken_ids(unit: UnitOfWork, plans: list[Plan]) -> set[str]:
    unit.fresh = False
    jobs = unit.jobs(plan.id for plan in plans if isinstance(plan, Record))
    workflows = [plan for plan in plans if isinstance(plan, Workflow)]
    return {*jobs, *(plan.id for plan in workflows if groups.look(unit, group_key(plan)))}


def _submit_job(unit: UnitOfWork, draft: Record, keep_duplicates: bool) -> Receipt:
    if draft.key is None:
        lifecycle.admit(unit, unit.add(draft))
        return Receipt(draft.id)
    held = keys.holder(unit, draft)
    if held and (draft.key.mode != "debounce" or _absorb(unit, held, draft, draft.key.wait)):
        if keep_duplicates:
            lifecycle.skip_duplicate(unit, unit.add(draft), held.job)
        return Receipt(held.job, duplicate=True)
    job = unit.add(draft)
    job.delay = max(job.delay, draft.key.wait)
    keys.take(unit, job)
    lifecycle.admit(unit, job)
    return Receipt(job.id)


def _absorb(unit: UnitOfWork, held: keys.Holder, draft: Record, wait: float) -> bool:
    """Give a debounced job the newest arguments and a later start, unless it has begun."""
    stored = unit.job(held.job)
    if stored is None or stored.state is State.RUNNING or stored.runs:
        return False
    job = unit.edit(stored)
    job.args, job.parameters, job.encrypted = draft.args, draft.parameters, draft.encrypted
    job.args_part = None
    job.expiry = draft.expiry and Expiry(at=draft.expiry.deadline(unit.now))
    job.correlation_id, job.trace, job.context = draft.correlation_id, draft.trace, draft.context
    if held.until is not None and held.until <= unit.now and job.limits == draft.limits:
        # It is overdue, so it keeps its turn. If it was parked, a worker parks it again.
        if job.state is not State.SCHEDULED:
            lifecycle.make_ready(unit, job)
        return True
    lifecycle.leave_limits(unit, job)
    job.limits, job.sources = draft.limits, draft.sources
    job.due = max(unit.now + max(wait, draft.delay), draft.due)
    if held.until is not None:
        job.due = min(job.due, held.until)
    lifecycle.admit(unit, job)
    return True


def insert(unit: UnitOfWork, plan: Plan, places: tuple[Place, ...]) -> None:
    """Store a workflow, or one part of it, inside the groups at `places`."""
    if len(unit.after) >= staging.MOST_AT_ONCE and places and staging.put_off(unit, plan, places):
        return
    if isinstance(plan, Record):
        lifecycle.join_workflow(unit, unit.add(plan), places)
        return
    key = group_key(plan)
    group = _open_group(unit, plan, places)
    if isinstance(group, Chain):
        _add_steps(unit, key, group, plan.members, next_in_line=False)
    else:
        _add_members(unit, key, group, plan.members, numbered=True)


def store_piece(unit: UnitOfWork, key: str, *, keep_duplicates: bool) -> dict[str, Receipt] | None:
    """Store the next staged piece, and return its lone jobs' receipts. None if there is none."""
    entries = staging.take_piece(unit, key)
    if entries is None:
        return None
    lifecycle.preload(unit, drafts([plan for plan, _ in entries]))
    receipts = {}
    for plan, places in entries:
        if isinstance(plan, Record) and not places:
            receipts[plan.id] = _submit_job(unit, plan, keep_duplicates)
        else:
            insert(unit, plan, places)
    return receipts


def on_staged_timers(unit: UnitOfWork, keys: list[str]) -> None:
    store_piece(unit, keys[0], keep_duplicates=True)  # one is enough for a commit


def _open_group(unit: UnitOfWork, plan: Workflow, places: tuple[Place, ...]) -> Chain | Batch:
    key, group = group_key(plan), (Chain if plan.kind == "chain" else Batch)(created=unit.now)
    group.places, group.options, group.has_callbacks = places, plan.options, bool(plan.callbacks)
    if isinstance(group, Batch):
        group.name, group.cancel_on_failure = plan.name, plan.cancel_on_failure
    unit.expect_new_cell(key)
    unit.save_cell(key, group)
    if plan.callbacks:
        unit.expect_new_cell(groups.CALLBACKS + key)
        unit.save_cell(groups.CALLBACKS + key, plan.callbacks)
    groups.start_in_turn(unit, key)
    return group


def add_to_batch(unit: UnitOfWork, key: str, added: Submission) -> list[Receipt]:
    add_members(unit, key, added.plans)
    return []


def add_members(unit: UnitOfWork, key: str, plans: list[Plan], *, numbered: bool = True) -> None:
    # Numbering writes the batch's cell. Members that a running member adds get no number, so that
    # many can be added at once without conflicts.
    if not isinstance(batch := (groups.touch if numbered else groups.look)(unit, key), Batch):
        raise BatchNotFound(f"There is no batch {key.removeprefix(groups.BATCH)!r}.")
    for plan in plans:
        inherit(plan, batch.options)
    _add_members(unit, key, batch, plans, numbered=numbered)


def _add_members(
    unit: UnitOfWork, key: str, batch: Batch, plans: list[Plan], *, numbered: bool
) -> None:
    for plan in plans:
        batch.numbered += numbered
        insert(unit, plan, (*batch.places, Place(key, batch.numbered if numbered else 0)))


def _add_steps(
    unit: UnitOfWork, key: str, chain: Chain, plans: list[Plan], *, next_in_line: bool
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
        groups.edit_page(unit, key, chain, number)[number] = Step()
        insert(unit, plan, (*chain.places, Place(key, number)))


def add_from_job(unit: UnitOfWork, job: Record, additions: tuple[Addition, ...]) -> None:
    """Store what a job added to its batch or its chain, as it succeeds."""
    own_chain: list[Plan] = []
    for addition in additions:
        plans, is_next = addition.plans, addition.where == "prepend"
        lifecycle.preload(unit, islice(drafts(plans), staging.MOST_AT_ONCE))
        if addition.where == "batch":
            add_members(unit, groups.innermost(job, groups.BATCH) or "", plans, numbered=False)
        elif (key := groups.innermost(job, groups.CHAIN)) is None:
            own_chain = plans + own_chain if is_next else own_chain + plans
        elif isinstance(chain := groups.touch(unit, key), Chain):
            for plan in plans:
                inherit(plan, chain.options)
            _add_steps(unit, key, chain, plans, next_in_line=is_next)
    if own_chain:
        _start_chain_after(unit, job, own_chain)


def _start_chain_after(unit: UnitOfWork, job: Record, steps: list[Plan]) -> None:
    plan = Workflow("chain", unit.new_id(), steps)
    key = job.subject or (job.places[-1].group if job.places else None)
    if key and (around := groups.look(unit, key)):
        inherit(plan, around.options)
    job.continued_by, chain = group_key(plan), _open_group(unit, plan, job.places)
    assert isinstance(chain, Chain)
    chain.continues = chain.last = job.id
    groups.give_input(unit, chain, Previous(job.name, job.result, job.encrypted))
    _add_steps(unit, job.continued_by, chain, steps, next_in_line=False)
