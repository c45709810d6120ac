import socket
import time
from contextlib import closing

import pytest

from jobkeel import system
from jobkeel.doctor import servers
from tests.support import staging
from tests.support.backends import STORES, connect_mysql, connect_redis, open_backend
from tests.support.commands import Commands, invoke
from tests.support.mishaps import freeze
from tests.support.project import Project
from tests.support.servers import PrivateRedis
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
PATIENT = ("--long-transaction", "7d")  # the server may have other users


def test_monitor_exits_with_1_and_tells_listeners(shop, run):
    heard = []
    shop.app.on("queue_busy")(lambda event: heard.append((event.queue, event.size)))
    shop.app.enqueue_many([shop.mail.bind()] * 3 + [shop.add.bind(1)])
    shop.mail.bind().enqueue(delay=3600)
    run("monitor", "mail,default,empty", "--max", "3", "--max-wait", "1h")
    assert heard == []
    assert "busy" in run("monitor", "--max", "2", code=1).stdout
    assert heard == [("mail", 3)]
    run("monitor", "default", "--max", "2")


def test_monitor_measures_the_wait(shop, run):
    connection = shop.app.connection()
    clock, connection.clock = connection.clock, staging.StillClock(time.time() - 600)
    shop.mail.enqueue()
    connection.clock = clock
    run("monitor", "mail", "--max-wait", "1h")
    (report,) = run.json("monitor", "mail", "--max-wait", "5m", code=1)
    assert report["busy"] and report["wait"] >= 599


@pytest.mark.parametrize(
    ("worker", "code", "message"),
    [
        ({}, 0, "Healthy"),
        ({"host": "elsewhere"}, 1, "No worker on"),
        ({"age": 700}, 1, "No worker on"),
        ({"age": 100}, 1, "not renewed"),
        ({"polled": 1.0}, 1, "not looked for work"),
        ({"polled": 1.0, "stopping": True}, 0, "Healthy"),
        ({"processes": 0}, 1, "cannot start a child"),
    ],
)
def test_health(shop, run, worker, code, message):
    staging.lease(shop.app, **worker)
    assert message in run("health", code=code).stdout
    assert run.json("health", code=code)["healthy"] is (code == 0)


def test_health_can_accept_another_host(shop, run):
    staging.lease(shop.app, host="elsewhere")
    run("health", "--any-host")


def test_a_busy_worker_is_healthy_and_a_frozen_one_is_not(project, run):
    jobs = project.load("cli/apps/slow")
    jobs.slow.enqueue()
    worker = project.worker()
    project.wait_for_marks("started")
    (began,) = wait_until(jobs.app.workers)
    wait_until(lambda: any(each.polled > began.renewed + 1 for each in jobs.app.workers()))
    run("health")
    freeze(worker, project.backend)
    wait_until(lambda: not jobs.app.workers())
    run("health", code=1)


def troubles(run, *flags):
    findings = run.json("doctor", *(flags or PATIENT), code=1)
    return [(each["check"], each["message"]) for each in findings if each["level"] == "trouble"]


@pytest.mark.backends(*STORES)
def test_doctor_finds_a_queue_with_no_worker(shop, run):
    run("doctor", *PATIENT)
    shop.app.enqueue_many([shop.mail.bind(), shop.add.bind(1)])
    staging.lease(shop.app, queues=["default"])
    ((check, message),) = troubles(run)
    assert check == "workers" and "'mail'" in message
    staging.lease(shop.app, id="second")
    run("pause", "mail")
    assert "is paused" in run("doctor", *PATIENT).stdout


@pytest.fixture
def spawning(shop):
    """Spawn mode, on a connection that was opened before and so starts no worker."""
    shop.app.connection()
    shop.app.spawn = True
    return shop


def test_doctor_expects_no_worker_in_spawn_mode(spawning, run):
    assert {each["level"] for each in run.json("doctor")} == {"ok"}
    spawning.mail.bind().enqueue(delay=3600)
    assert {each["level"] for each in run.json("doctor")} == {"ok"}


@pytest.mark.parametrize("state", ["ready", "scheduled", "running"])
def test_doctor_finds_jobs_that_spawn_mode_has_left(spawning, run, state):
    connection = spawning.app.connection()
    clock, connection.clock = connection.clock, staging.StillClock(time.time() - 600)
    handle = spawning.mail.bind().enqueue(delay=60 if state == "scheduled" else None)
    connection.clock = clock
    if state == "running":
        staging.start(spawning.app, handle)
    ((check, message),) = troubles(run)
    assert check == "workers" and "'mail'" in message and "worker.log" in message
    run("pause", "mail")
    run("doctor")


def test_doctor_finds_unknown_jobs_and_arguments(shop, run, project):
    shop.mail.bind().enqueue(delay=3600)
    shop.add.enqueue(1, 2)
    shop.report.enqueue()
    changed = project.load("cli/apps/shop_changed")
    staging.lease(changed.app, names=["shop.add"])
    argument, stale, gone = (message for _, message in troubles(run))
    assert "'shop.add'" in argument and "does not take: b" in argument
    assert "'shop.report'" in stale and "jobkeel restart" in stale
    assert "'shop.mail'" in gone and "aliases" in gone


@pytest.mark.backends("postgres")
def test_a_pending_migration_is_found_and_applied(backend, tmp_path):
    with (
        open_backend(backend.name, tmp_path, migrate=False) as bare,
        closing(Project(tmp_path, bare)) as project,
    ):
        project.load("support/apps/empty")
        run = Commands(project)
        ((check, message),) = troubles(run)
        assert check == "migration" and "jobkeel migrate" in message
        assert "jobkeel migrate" in run("status", code=1).stderr
        assert "Applied" in invoke("migrate", env=bare.environment).stdout
        assert "up to date" in run("migrate").stdout
        run("doctor", *PATIENT)


def test_doctor_finds_sqlite_on_a_network_file_system(shop, run, tmp_path, monkeypatch):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"/dev/a / ext4 rw 0 0\nhost:/x {tmp_path.resolve()} nfs4 rw 0 0\n")
    monkeypatch.setattr(system, "MOUNTS", mounts)
    ((check, message),) = troubles(run)
    assert check == "file system" and "nfs4" in message


def test_doctor_finds_a_grown_write_ahead_log(shop, run, monkeypatch):
    shop.app.pause("idle")
    monkeypatch.setattr(servers, "LARGEST_WAL", 100)
    assert [check for check, _ in troubles(run)] == ["transactions"]


@pytest.mark.backends("postgres", "mysql")
def test_doctor_names_the_session_of_a_long_transaction(shop, run, backend):
    import psycopg

    is_postgres = backend.name == "postgres"
    with closing(psycopg.connect(backend.url) if is_postgres else connect_mysql()) as other:
        cursor = other.cursor()
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cursor.execute(f"SELECT COUNT(*) FROM {backend.prefix}_live_jobs")
        session = other.info.backend_pid if is_postgres else other.thread_id()

        def is_named():
            time.sleep(0.2)  # MySQL renews its list only once nobody has read it for 0.1 s
            findings = servers.examine(shop.app.connection().store, 0)
            return any(f"session {session} " in finding.message for finding in findings)

        wait_until(is_named)
        assert [check for check, _ in troubles(run, "--long-transaction", "0")] == ["transactions"]


@pytest.mark.backends("redis")
def test_doctor_reads_the_settings_of_redis(project, run):
    with PrivateRedis() as server, connect_redis(server.url) as client:
        client.config_set("appendonly", "no")
        project.environment["JOBKEEL_URL"] = server.url.partition("?")[0] + "?durable=false"
        project.load("support/apps/empty")
        assert "appendonly" in run("doctor").stdout
        client.config_set("maxmemory", client.info()["used_memory"])
        assert "maxmemory" in troubles(run)[0][1]
        client.config_set("maxmemory", 0, "maxmemory-policy", "allkeys-lru")
        project.load("support/apps/empty")
        assert "maxmemory-policy" in troubles(run)[0][1]


def test_doctor_finds_missing_keys_and_unusable_annotations(project, run):
    project.load("cli/apps/unusable")
    assert [check for check, _ in troubles(run)] == ["definition", "encryption"]


def test_doctor_finds_an_outbox_that_nobody_relays(project, run, tmp_path, monkeypatch):
    project.environment["JOBKEEL_OUTBOX"] = f"sqlite:///{tmp_path}/shop.db"
    app = project.load("support/apps/empty").app
    run("migrate")
    assert "keeps up" in run("doctor").stdout
    monkeypatch.setattr(type(app.outboxes()[0]), "lag", lambda outbox: 90.0)
    assert [check for check, _ in troubles(run)] == ["outbox"]


@pytest.mark.parametrize("command", ["doctor", "health", "status", "monitor"])
def test_an_unreachable_store_is_trouble_and_its_password_is_kept(project, run, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        project.environment["JOBKEEL_URL"] = f"postgresql://me:hunter2@{address}/db"
        project.load("support/apps/empty")
        output = run(command, code=1).output
    assert "unreachable" in output and "hunter2" not in output
