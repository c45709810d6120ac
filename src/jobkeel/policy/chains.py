"""Moving a chain: on to its next step, to a stop after a failure, and on again after a retry.

Each of these may concern any number of jobs, so one commit does a chunk and a timer goes on.
Every job that joins a later step writes the chain's cell, so no search here can miss one.
"""

from jobkeel.model.changes import CHUNK
from jobkeel.model.lanes import step_lane
from jobkeel.model.records import Place, State
from jobkeel.policy import batches, groups, lifecycle
from jobkeel.policy.groups import Chain, Step
from jobkeel.policy.unit_of_work import UnitOfWork


def advance(unit: UnitOfWork, key: str, chain: Chain) -> None:
    if chain.started and not chain.coming and (number := chain.present) is not None:
        step = groups.edit_page(unit, key, chain, number)[number]
        if chain.busy == "starting":
            _start_some(unit, key, chain, number)
        elif step.broken and not step.pending:
            _stop(unit, key, chain, step)
        elif chain.busy == "resuming" or (chain.stopped and not step.broken):
            _resume(unit, key, chain)
        elif chain.busy == "stopping":
            _skip_some(unit, key, chain)
        elif not step.pending:
            _pass_step(unit, key, chain, number)
    is_over = chain.started and not chain.standing().pending and key not in unit.unsettled
    chain.finished = (chain.finished or unit.now) if is_over else None


def _pass_step(unit: UnitOfWork, key: str, chain: Chain, number: int) -> None:
    page = groups.edit_page(unit, key, chain, number)
    del page[number]
    if not page and page is not chain.steps:
        unit.delete_cell(groups.page_key(key, number))
    end = chain.order[0][1]
    chain.order[:1] = [(number + 1, end)] if number + 1 < end else []
    previous, chain.previous = chain.previous, None
    groups.give_input(unit, chain, previous if chain.order else None)
    if (following := chain.present) is not None:
        step = groups.edit_page(unit, key, chain, following)[following]
        if step.pending or step.groups:
            chain.busy = "starting"
        groups.touch(unit, key)


def _start_some(unit: UnitOfWork, key: str, chain: Chain, number: int) -> None:
    """Start the present step's nested groups, and then admit its jobs."""
    room = CHUNK - unit.moved.get(key, 0)
    if room <= 0:
        return
    step = groups.edit_page(unit, key, chain, number)[number]
    nested, step.groups = step.groups[:room], step.groups[room:]
    unit.load_cells(nested)
    for group in nested:
        groups.start_in_turn(unit, group)
    waiting = [] if step.groups else unit.stale_lane(step_lane(key, number), room)
    lifecycle.preload(unit, waiting)
    for stored in waiting:
        lifecycle.admit(unit, unit.edit(stored))
    unit.moved[key] = CHUNK - room + max(len(nested), len(waiting))
    if not step.groups and len(waiting) < room:
        chain.busy = None
        groups.touch(unit, key)  # the step may have nothing to wait for


def _stop(unit: UnitOfWork, key: str, chain: Chain, broken: Step) -> None:
    if not chain.stopped:
        chain.stopped, chain.sweep = True, None
        chain.busy = "stopping" if chain.total.pending else None
        if broken.failed:
            batches.call_back(unit, key, chain, "catch")
    if chain.busy == "stopping":
        _skip_some(unit, key, chain)


def _skip_some(unit: UnitOfWork, key: str, chain: Chain) -> None:
    for job in batches.sweep(unit, key, chain, (State.WAITING,)):
        # Skip only later steps. A job that was added to an earlier step's batch can be `waiting`
        # too, for a limit, and must still run.
        if chain.holds_back(job.places[len(chain.places)].step):
            lifecycle.abandon(unit, unit.edit(job), key)
    if chain.sweep is None:
        chain.busy = None


def _resume(unit: UnitOfWork, key: str, chain: Chain) -> None:
    if chain.stopped:
        chain.stopped, chain.busy, chain.sweep = False, "resuming", None
    for stored in reversed(batches.sweep(unit, key, chain, (State.SKIPPED,))):
        if stored.abandoned_by == key:
            inner: tuple[Place, ...] = stored.places[len(chain.places) :]
            lifecycle.admit_to_workflow(unit, lifecycle.reopen(unit, stored), inner)
    if chain.sweep is None:
        chain.busy = None
        groups.touch(unit, key)
