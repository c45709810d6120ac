from types import SimpleNamespace

import pytest

from jobkeel.errors import StoreUnavailable
from jobkeel.transactions.watcher import Watch, Watcher


@pytest.fixture
def clock(monkeypatch):
    made = SimpleNamespace(now=10, monotonic=lambda: made.now)
    monkeypatch.setattr("jobkeel.transactions.watcher.time", made)
    return made


def test_a_later_enqueue_is_never_settled_without_the_earlier_ones(clock):
    looks, watcher = [], Watcher()

    def settle(written):
        looks.append(written)
        return [True] * len(written)

    earlier, later = (
        Watch(None, settle, "earlier", 9, due=11),
        Watch(None, settle, "later", 10, due=10),
    )
    watcher._watches = [earlier, later]
    watcher.look(at_all=False)
    assert looks == [["earlier", "later"]]


def test_many_enqueues_of_an_open_transaction_share_their_looks(clock):
    looks, watcher = [], Watcher()

    def settle(written):
        looks.append(clock.now)
        return [False] * len(written)

    moments = [10 + number / 64 for number in range(64)]
    for clock.now in moments:
        watcher._watches.append(Watch(None, settle, "row", clock.now, due=clock.now + 0.25))
        watcher.look(at_all=False)
    watcher._watches.clear()
    assert looks == [10.25, 10.5, 10.75]


def test_a_look_that_fails_is_repeated_unless_the_transaction_is_over(clock):
    looks, watcher = [], Watcher()

    def settle(written):
        looks.append(written)
        if len(looks) == 1:
            raise StoreUnavailable("The database is locked")
        return [True] * len(written)

    watcher._watches = [
        Watch(SimpleNamespace(has_ended=lambda: True), settle, "over", 10, due=10),
        Watch(SimpleNamespace(has_ended=lambda: False), settle, "open", 10, due=10),
    ]
    watcher.look()
    watcher.look()
    assert looks == [["over", "open"], ["open"]]
