"""Daylight saving and missed ticks."""

from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from jobkeel import current
from jobkeel.model.changes import CHUNK
from jobkeel.policy.schedules import Cron

NEW_YORK, BERLIN, LORD_HOWE = "America/New_York", "Europe/Berlin", "Australia/Lord_Howe"
CHANGES = [  # the zone, the day, and the local time at which a daily 02:15 fires on it
    (NEW_YORK, "2026-03-08", "03:00-0400"),
    (NEW_YORK, "2026-11-01", "02:15-0500"),
    (BERLIN, "2026-03-29", "03:00+0200"),
    (BERLIN, "2026-10-25", "02:15+0200"),
    (LORD_HOWE, "2026-04-05", "02:15+1030"),
    (LORD_HOWE, "2026-10-04", "02:30+1100"),
]
DAILY = ["30 1 * * *", "15 2 * * *", "30 2 * * *", "0 12 * * *", "20 30 2 * * *", "20 30 1 * * *"]
HOURLY = {"@hourly": 0, "30 * * * *": 30, "45 * * * *": 45}
START = datetime(2026, 1, 1, 0, 30, tzinfo=UTC)


@pytest.fixture
def tick(jobkeel_app):
    return jobkeel_app.job(lambda line="": current().tick.timestamp(), name="tick")


@pytest.mark.parametrize(("zone", "day", "quarter_past_two"), CHANGES)
def test_daylight_saving(jobkeel_app, jobkeel_queue, tick, zone, day, quarter_past_two):
    for line in [*DAILY, *HOURLY]:
        jobkeel_app.schedule(line, tick.bind(line), tz=zone)
    zone = ZoneInfo(zone)
    midnight = datetime.fromisoformat(day).replace(tzinfo=zone)
    start, end = (midnight + timedelta(days=days, minutes=-1) for days in (0, 1))
    jobkeel_queue.set_time(start)
    fired = {}
    for job in jobkeel_queue.advance(end):
        fired.setdefault(job.args["line"], []).append(datetime.fromtimestamp(job.result, zone))
    assert [len(fired[line]) for line in DAILY] == [1] * len(DAILY)
    assert fired["15 2 * * *"][0].strftime("%H:%M%z") == quarter_past_two
    minutes = range(int(start.timestamp()), int(end.timestamp()), 60)
    for line, minute in HOURLY.items():
        shown = [at for at in minutes if datetime.fromtimestamp(at, zone).minute == minute]
        assert [moment.timestamp() for moment in fired[line]] == shown


@pytest.mark.parametrize(("zone", "day"), [change[:2] for change in CHANGES])
def test_the_ticks_do_not_depend_on_when_a_worker_looks(zone, day):
    start = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp()
    for line in [*DAILY, *HOURLY, "*/20 1-2 * * *"]:
        cron = Cron(line, ZoneInfo(zone))
        ticks = list(islice(cron.after(start), 20))
        for moment in range(int(start), int(start) + 4 * 3600, 450):
            assert next(cron.after(moment + 0.5)) == min(t for t in ticks if t > moment + 0.5)


@pytest.mark.parametrize("when", ["0 * * * *", timedelta(hours=1)])
@pytest.mark.parametrize(
    ("missed", "hours"), [("skip", []), ("latest", [10]), ("all", range(1, 11))]
)
def test_missed_ticks(jobkeel_app, jobkeel_queue, tick, when, missed, hours):
    schedule = jobkeel_app.schedule(when, tick.bind(), missed=missed)
    jobkeel_queue.set_time(START)
    assert jobkeel_queue.advance() == []
    jobkeel_queue.set_time(START + timedelta(hours=9, minutes=30, seconds=5))
    ticks = [job.result for job in jobkeel_queue.advance(timedelta(hours=1))]
    assert [datetime.fromtimestamp(at, UTC).hour for at in ticks] == [*hours, 11]
    assert (schedule.last_run(), schedule.next_run()) == (ticks[-1], ticks[-1] + 3600)


@pytest.mark.parametrize(("late", "runs"), [(30, 1), (90, 0)])
def test_skip_still_fires_a_lone_tick_within_a_minute(jobkeel_app, jobkeel_queue, tick, late, runs):
    jobkeel_app.schedule("@hourly", tick.bind(), missed="skip")
    jobkeel_queue.set_time(START)
    jobkeel_queue.advance()
    jobkeel_queue.set_time(START + timedelta(minutes=30, seconds=late))
    assert len(jobkeel_queue.advance()) == runs


def test_a_long_backlog_is_fired_in_chunks_and_a_clock_that_steps_back_repeats_nothing(bench):
    schedule = bench.app.schedule(1, bench.job().bind(), missed="all")
    began = bench.clock.now()
    for elapsed in (0, CHUNK + 5, CHUNK + 5, 10, CHUNK + 6):
        bench.clock.moment = began + elapsed
        bench.transact(lambda unit: schedule.fire(unit, began))
    ticks = sorted(job.record.tick - began for job in bench.app.jobs(limit=None))
    assert ticks == list(range(1, CHUNK + 7))


def test_a_changed_schedule_starts_afresh_and_a_removed_one_is_forgotten(bench):
    job = bench.job()
    for interval in (3600, 60):
        bench.app.schedules.clear()
        schedule = bench.app.schedule(interval, job.bind(), missed="all")
        bench.transact(lambda unit: schedule.fire(unit, unit.now))  # noqa: B023
        bench.wait(1800)
    assert bench.states() == []
    bench.wait(31 * 86400)
    assert not bench.is_empty()  # no worker ran meanwhile, so the schedules get time to fire
    bench.wait(61)
    assert bench.is_empty()


def test_a_workflow_can_be_scheduled_and_run_at_once(jobkeel_app, jobkeel_queue, tick):
    plain = jobkeel_app.job(lambda: current().tick, name="plain")
    schedule = jobkeel_app.schedule("@daily", plain.bind())
    jobkeel_app.schedule("@daily", jobkeel_app.chain(tick.bind("a"), tick.bind("b")))
    job_id = schedule.run_now()
    assert [(job.id, job.state) for job in jobkeel_queue.drain()] == [(job_id, "succeeded")]
    jobkeel_app.schedules.remove(schedule)
    jobkeel_queue.set_time(START)
    midnight = (START + timedelta(hours=23.5)).timestamp()
    assert [job.result for job in jobkeel_queue.advance(86400)] == [midnight, midnight]


def test_a_rare_wildcard_line_is_found_across_several_changes():
    zone = ZoneInfo(BERLIN)
    ticks = Cron("*/30 12 29 2 *", zone).after(datetime(2026, 7, 1, tzinfo=zone).timestamp())
    soon = takewhile(lambda at: at.year < 2030, (datetime.fromtimestamp(t, zone) for t in ticks))
    assert [f"{at:%F %R}" for at in soon] == ["2028-02-29 12:00", "2028-02-29 12:30"]
