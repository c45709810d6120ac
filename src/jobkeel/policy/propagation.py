"""What follows from changed chains, batches, parents and children, within the same atomic step."""

from jobkeel.model.records import DEFAULT_KEEP
from jobkeel.policy import batches, chains, children, groups, journals, staging
from jobkeel.policy.unit_of_work import UnitOfWork


def propagate(unit: UnitOfWork) -> None:
    if unit.put_off:
        staging.write_pieces(unit)
    while unit.unsettled or unit.relatives or unit.watching:
        if unit.relatives or unit.watching:
            children.settle(unit)
            continue
        # Inner groups go first. So a batch queues its `then` before the chain around it moves on,
        # and a chain skips its later steps before the batch around it cancels what is left.
        deepest = max(unit.unsettled.values())
        for key in [key for key, depth in unit.unsettled.items() if depth == deepest]:
            del unit.unsettled[key]
            if key.startswith(groups.COUNTS):
                groups.settle_counts(unit, key)
            else:
                _settle_group(unit, key)
    if unit.deleted:
        journals.delete_with_jobs(unit, (unit.after[job_id] for job_id in unit.deleted))


def _settle_group(unit: UnitOfWork, key: str) -> None:
    group = groups.look(unit, key)
    if group is None:
        return
    if isinstance(group, groups.Chain):
        chains.advance(unit, key, group)
    else:
        batches.advance(unit, key, group)
    if key not in unit.unsettled:
        groups.report(unit, group)
    # An unfinished group gets a timer too: one that never starts would otherwise stay for ever.
    unit.save_cell(key, group, unit.now + (0 if group.is_busy else DEFAULT_KEEP))
