import threading
from unittest.mock import Mock

import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.model.plans import Outcome
from jobkeel.model.records import NULL, Ending, Record
from jobkeel.worker.held import Held
from jobkeel.worker.link import Link
from jobkeel.worker.writer import Writer


def test_a_note_is_asked_for_again_when_an_outcome_before_it_cannot_be_written():
    connection = Mock(**{"transact.side_effect": StoreUnavailable("down")})
    link = Link(Mock(lock=threading.Lock()), connection)
    ended, running = (Held(Record(id, "job", NULL), link, Mock(), False, 0) for id in "ab")
    ended.outcome, running.noted = Outcome(Ending.SUCCEEDED), True
    link.held, link.finished, link.notes = {ended, running}, [ended], {running}
    with pytest.raises(StoreUnavailable):
        Writer(link).step()
    assert (link.finished, running.noted) == ([ended], False)
