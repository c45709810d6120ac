"""Telling a job's own failure from one that a shutdown caused by killing the job's subprocess.

A process manager signals the supervisor, the children and their subprocesses in any order. So a
failure that may have that cause waits a moment, to see whether the other signals come.
"""

from collections.abc import Callable
from typing import NamedTuple

from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord
from jobkeel.worker.shared.connection_state import ClaimedJob, Done

SIGNALS_ARRIVE_WITHIN = 1.5  # seconds


class DoubtfulFailure(NamedTuple):
    job: ClaimedJob
    outcome: Outcome
    until: float
    child_signalled: Callable[[], bool]

    def settle(self, now: float, done: Done, *, worker_signalled: bool) -> bool:
        """Pass on the job's outcome if it is known by now, and return whether it was."""
        if worker_signalled and self.child_signalled():
            error = ErrorRecord("Interrupted", "the signal that stopped the worker reached it too")
            started, finished = self.outcome.started, self.outcome.finished
            done(self.job, Outcome(Ending.INTERRUPTED, started, finished, error=error))
        elif now >= self.until:
            done(self.job, self.outcome)
        else:
            return False
        return True
