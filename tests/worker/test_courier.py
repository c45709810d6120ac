import logging
import sys
import threading

from jobkeel.worker.courier import HEAVIEST_LOAD, Courier


def test_errands_run_in_order_whatever_one_raises():
    courier, done = Courier("log"), []
    courier.send(done.append, 1)
    courier.send(sys.exit)
    courier.send(done.append, 2)
    courier.catch_up(30)
    assert done == [1, 2]


def test_a_courier_that_is_stuck_keeps_a_bounded_load_and_says_what_it_dropped(monkeypatch):
    courier, done, warnings, unstuck = Courier("log"), [], [], threading.Event()
    monkeypatch.setattr(logging.getLogger("jobkeel"), "warning", lambda *a: warnings.append(a[1:]))
    courier.send(unstuck.wait)
    for number in range(5):
        courier.send(done.append, number, weight=HEAVIEST_LOAD // 2)
    unstuck.set()
    courier.catch_up(30)
    assert done == [0, 1]
    assert warnings == [("log", 3 * HEAVIEST_LOAD // 2)]
