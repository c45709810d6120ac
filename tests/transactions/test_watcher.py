from types import SimpleNamespace

from jobkeel.transactions.watcher import Watch, Watcher


def test_a_later_enqueue_is_never_settled_without_the_earlier_ones(monkeypatch):
    looks, watcher = [], Watcher()

    def settle(written):
        looks.append(written)
        return [True] * len(written)

    monkeypatch.setattr("jobkeel.transactions.watcher.time", SimpleNamespace(monotonic=lambda: 10))
    earlier, later = (
        Watch(None, settle, "earlier", 9, due=11),
        Watch(None, settle, "later", 10, due=10),
    )
    watcher._watches = [earlier, later]
    watcher.look(at_all=False)
    assert looks == [["earlier", "later"]]
