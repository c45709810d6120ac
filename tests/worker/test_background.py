import logging
import sys
import threading

from jobkeel.worker.background import MOST_WAITING, BackgroundQueue


def test_errands_run_in_order_whatever_one_raises():
    queue, done = BackgroundQueue("log"), []
    queue.send(done.append, 1)
    queue.send(sys.exit)
    queue.send(done.append, 2)
    queue.catch_up(30)
    assert done == [1, 2]


def test_a_courier_that_is_stuck_keeps_a_bounded_load_and_says_what_it_dropped(monkeypatch):
    queue, done, warnings, unstuck = BackgroundQueue("log"), [], [], threading.Event()
    monkeypatch.setattr(logging.getLogger("jobkeel"), "warning", lambda *a: warnings.append(a[1:]))
    queue.send(unstuck.wait)
    for number in range(5):
        queue.send(done.append, number, weight=MOST_WAITING // 2)
    unstuck.set()
    queue.catch_up(30)
    assert done == [0, 1]
    assert warnings == [("log", 3 * MOST_WAITING // 2)]
