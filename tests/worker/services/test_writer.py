import threading
from unittest.mock import Mock

import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, Record
from jobkeel.worker.services.threads import Services
from jobkeel.worker.services.writer import Writer
from jobkeel.worker.shared.claims import ClaimedJob


def test_a_note_is_asked_for_again_when_an_outcome_before_it_cannot_be_written():
    connection = Mock(**{"transact.side_effect": StoreUnavailable("down")})
    services = Services(Mock(lock=threading.Lock()), connection)
    ended, running = (
        ClaimedJob(Record(id, "job", NULL), services, Mock(), False, 0) for id in "ab"
    )
    ended.outcome, running.progress_queued = Outcome(Ending.SUCCEEDED), True
    services.held, services.finished, services.notes = {ended, running}, [ended], {running}
    with pytest.raises(StoreUnavailable):
        Writer(services).step()
    assert (services.finished, running.progress_queued) == ([ended], False)
