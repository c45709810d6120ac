import asyncio
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime, timedelta, timezone

import pytest
from cryptography.fernet import Fernet

from jobkeel import App, ConfigurationError, current
from jobkeel.backup import saving
from jobkeel.client import stored_schedules
from jobkeel.model.plans import ScheduleChange, Submission

START = datetime(2026, 3, 28, 0, 0, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)
tenant: ContextVar[int] = ContextVar("tenant")


def tick_of(customer: str = "") -> datetime | None:
    return current().tick


def as_tenant(number, function, *arguments):
    context = copy_context()
    context.run(tenant.set, number)
    context.run(function, *arguments)


def names(app, *prefix, **options):
    return [each.name for each in app.stored_schedules(*prefix, **options)]


@pytest.fixture
def kit():
    app = App()
    job = app.job(tick_of)
    with app.fake() as queue:
        queue.set_time(START)
        yield app, job, queue


@pytest.mark.parametrize("missed", ["skip", "latest", "all"])
@pytest.mark.parametrize("when", ["30 2 * * *", "30 * * * *", 5 * HOUR])
def test_it_ticks_like_one_in_code_through_a_clock_change_and_an_outage(kit, when, missed):
    app, job, queue = kit
    options = {"missed": missed, "tz": "Europe/Madrid" if isinstance(when, str) else None}
    app.schedule(when, job.bind("code"), **options)
    app.save_schedule("s", when, job.bind("stored"), **options)
    ran = queue.advance(27 * HOUR)
    queue.set_time(queue.now + 50 * HOUR)
    ran += queue.advance(HOUR)
    code, stored = ([j.result for j in ran if j.args["customer"] == c] for c in ("code", "stored"))
    assert stored == code
    assert len(code) >= 2
    assert app.stored_schedules()[0].last_run == code[-1]


def test_saving_again_keeps_a_due_tick_and_a_pause_has_none(kit):
    app, job, queue = kit
    app.save_schedule("s", "@hourly", job.bind("old"))
    queue.set_time(START + HOUR)
    asyncio.run(app.asave_schedule("s", "@hourly", job.bind("new" * 2000)))
    assert [each.args["customer"] for each in queue.advance()] == ["new" * 2000]
    app.save_schedule("s", "@hourly", job.bind(), paused=True, missed="all")
    assert queue.advance(3 * HOUR) == []
    stored_schedules.set_paused(app, app.stored_schedules()[0], False)
    assert len(queue.advance(HOUR)) == 1
    asyncio.run(app.adelete_schedule("s"))
    assert (queue.advance(3 * HOUR), names(app)) == ([], [])


def test_each_tick_has_a_workflow_of_its_own(kit):
    app, job, queue = kit
    work = app.chain(job.bind(), app.batch([job.bind(), job.bind()], then=job.bind()))
    app.save_schedule("s", "0 * * * *", work, tz=timezone(HOUR))
    assert len({each.id for each in queue.advance(2 * HOUR)}) == 8


def test_a_save_that_arrives_after_a_later_delete_is_dropped(kit, monkeypatch):
    app, job, queue = kit
    held: list[ScheduleChange] = []
    with monkeypatch.context() as patch:
        patch.setattr(app, "_change_schedule", lambda _, change, *rest: held.append(change))
        app.save_schedule("s", 60, job.bind())
    app.delete_schedule("s")
    queue.connection.submit(Submission([], schedule=held[0]))
    assert (queue.advance(HOUR), names(app)) == ([], [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"when": "61 * * * *"}, "Bad cron line"),
        ({"when": "0 0 31 2 *"}, "Bad cron line"),
        ({"tz": "Mars/Olympus"}, "no time zone"),
        ({"name": None}, "name must be"),
        ({"name": "in code"}, "declared in the code"),
        ({"paused": "no"}, "True or False"),
        ({"work": "tick_of"}, "Expected a call"),
    ],
)
def test_bad_input_is_refused_when_it_is_saved(kit, given, message):
    app, job, _ = kit
    app.schedule(60, job.bind(), name="in code")
    with pytest.raises(ConfigurationError, match=message):
        app.save_schedule(**{"name": "s", "when": "@daily", "work": job.bind()} | given)
    assert names(app) == []


def test_they_are_listed_in_order_and_erased_with_their_work(app, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    app.carry(tenant)
    job = app.job(tick_of, encrypt=True)
    for number, name in enumerate(["b", "a:1", "a", "é", "a:10"]):
        as_tenant(number, app.save_schedule, name, "@daily", job.bind("secret" * 1000))
    assert names(app) == ["a", "a:1", "a:10", "b", "é"]
    assert names(app, "a:") == names(app, limit=2, after="a") == ["a:1", "a:10"]
    assert b"secret" not in b"".join(cell.value for cell in app.connection().store.snapshot())
    app.erase(context={"tenant": 1}, older_than=0)
    app.erase(context={"tenant": 1}, state="waiting")
    assert len(names(app)) == 5
    app.erase(context={"tenant": 1})
    assert names(app) == ["a", "a:10", "b", "é"]
    assert len(app.connection().store.scan_cells("part:", 10)) == 4


def test_workers_fire_each_tick_once_with_the_context_of_the_saving(project):
    tasks = project.load("client/apps/stored")
    context = copy_context()
    context.run(tasks.tenant.set, 7)
    context.run(tasks.app.save_schedule, "s", 0.25, tasks.report.bind("ann"), missed="all")
    project.worker(), project.worker()
    project.wait_for_marks("report", 12)
    tasks.app.delete_schedule("s")
    ticks = sorted(job.record.tick for job in tasks.app.jobs(limit=None))
    assert ticks == [ticks[0] + 0.25 * number for number in range(len(ticks))]
    assert {mark["tenant"] for mark in project.marks("report")} == {7}


@pytest.mark.backends("sqlite")
def test_the_command_saves_one_and_a_backup_has_it(project, tmp_path):
    app = project.load("client/apps/stored").app
    flags = ["--cron", "0 9 * * 1", "--tz", "Asia/Tokyo", "--context", "tenant=7"]
    saved = project.cli("schedules", "--save", "weekly", *flags, "report", "customer=007")
    assert "0 9 * * 1 (Asia/Tokyo)" in saved.stdout
    assert "paused" in project.cli("schedules", "--pause", "weekly").stdout
    job = app.get(project.cli("schedules", "--run", "weekly").stdout.strip())
    assert (job.args, job.context) == ({"customer": "007"}, {"tenant": 7})

    saving.save(app.connections(), tmp_path / "backup")
    copy = f"sqlite:///{tmp_path}/copy.db"
    assert project.cli("restore", str(tmp_path / "backup"), JOBKEEL_URL=copy).returncode == 0
    assert project.cli("schedules", "--delete", "weekly").returncode == 0
    assert names(app) == []
    assert "weekly" in project.cli("schedules", JOBKEEL_URL=copy).stdout
