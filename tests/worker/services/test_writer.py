import threading
from unittest.mock import Mock

import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, Record
from jobkeel.worker.services.failure_functions import FailureFunctions
from jobkeel.worker.services.threads import Services
from jobkeel.worker.services.writer import Writer
from jobkeel.worker.shared.connection_state import ClaimedJob, ConnectionState


def test_progress_is_asked_for_again_when_an_outcome_before_it_cannot_be_written():
    connection = Mock(**{"transact.side_effect": StoreUnavailable("down")})
    state = ConnectionState(connection, threading.RLock())
    services = Services(Mock(), state)
    ended, running = (ClaimedJob(Record(id, "job", NULL), state, Mock(), False, 0) for id in "ab")
    ended.outcome, running.progress_queued = Outcome(Ending.SUCCEEDED), True
    state.held, state.finished, state.progressed = {ended, running}, [ended], {running}
    with pytest.raises(StoreUnavailable):
        Writer(services, FailureFunctions(services)).step()
    assert (state.finished, running.progress_queued) == ([ended], False)
