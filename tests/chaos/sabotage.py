"""The workload's App with one safeguard broken, to show that the checker notices."""

import os

from jobkeel.policy import journals, leases
from tests.chaos.workload import app


def break_the_token_check():
    """Every write claims to have read the job as it now is."""
    store = app.connection().store
    commit = store.commit

    def unchecked(changes):
        now = {job.id: job for job in store.jobs([old.id for old, _ in changes.replaced])}
        changes.replaced = [(now.get(old.id, old), new) for old, new in changes.replaced]
        commit(changes)

    store.commit = unchecked


def break_the_renewal():
    """A worker believes that it renews its lease, but the store's copy gains no time."""
    renew = leases.renew
    leases.renew = lambda unit, worker, lease: renew(unit, worker, 0) + lease


def break_the_journal():
    """A run overlooks the steps that are saved, and a signal stays queued once it is received."""
    scan = journals.scan
    journals.scan = lambda *where: (entry for entry in scan(*where) if entry.kind != "step")
    journals.drop = lambda unit, keys: None


SABOTAGES = {
    "token": break_the_token_check,
    "renewal": break_the_renewal,
    "journal": break_the_journal,
}
SABOTAGES[os.environ["CHAOS_SABOTAGE"]]()
