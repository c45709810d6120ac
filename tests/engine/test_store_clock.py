from types import SimpleNamespace

from jobkeel.engine.clock import StoreClock


def test_a_slow_answer_does_not_set_the_clock_back_but_a_leap_is_followed(monkeypatch):
    host = SimpleNamespace(now=0.0)
    clocks = SimpleNamespace(monotonic=lambda: host.now, time=lambda: host.now)
    monkeypatch.setattr("jobkeel.engine.clock.time", clocks)
    store = SimpleNamespace()
    clock = StoreClock(store)

    def offset_after(true_offset, reply_takes):
        def now():
            moment = host.now + true_offset
            host.now += reply_takes
            return moment

        store.now = now
        clock.refresh()
        return clock.offset

    assert offset_after(1000, 1) == 999
    assert offset_after(1000, 0) == 1000
    assert offset_after(999.75, 4) == 999.75
    assert offset_after(400, 0) == 400
    assert offset_after(2000, 0) == 2000
