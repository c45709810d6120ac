"""Named connections, routes, and a store of the user's own."""

import pytest

from jobkeel import App
from jobkeel.errors import ConfigurationError
from tests.support.waiting import wait_until


def held(app, connection):
    """What one connection's store itself holds."""
    counts = app.connection(connection).store.counts()
    return {(queue, str(state)): count for (queue, state), count in counts.items()}


@pytest.mark.backends("postgres", "redis")
def test_one_worker_serves_every_connection(project):
    jobs = project.load("app/apps/two_stores")
    failing = jobs.report.bind(fail=True).enqueue(connection="local")
    project.worker()
    assert jobs.report.enqueue().result(30) == "report"
    assert jobs.send_mail.enqueue().result(30) == "mail"
    project.wait_for_state(failing, "failed")
    project.release("report")
    jobs.app.retry(failing.id)
    assert failing.result(30) == "report"
    assert held(jobs.app, None) == {("default", "succeeded"): 1}
    assert held(jobs.app, "local") == {("default", "succeeded"): 1, ("mail", "succeeded"): 1}
    assert jobs.app.counts()["succeeded"] == len(jobs.app.jobs()) == 3


@pytest.mark.backends("mysql")
def test_a_worker_can_keep_to_one_connection(project):
    jobs = project.load("app/apps/two_stores")
    jobs.report.enqueue()
    jobs.send_mail.enqueue()
    assert project.worker("--connection", "local", "--stop-when-empty").wait(60) == 0
    assert held(jobs.app, None) == {("default", "ready"): 1}
    assert held(jobs.app, "local") == {("mail", "succeeded"): 1}
    refused = project.cli("work", "--connection", "nowhere")
    assert refused.returncode != 0
    assert "no connection 'nowhere'. This App has default, local" in refused.stderr


@pytest.fixture
def two(tmp_path):
    app = App(f"sqlite:///{tmp_path}/a.db", connections={"fast": f"sqlite:///{tmp_path}/b.db"})

    @app.job(name="mail.send", queue="own")
    def mail() -> None: ...

    @app.job(name="report")
    def report() -> None: ...

    app.route("mail.*", queue="routed", connection="fast")
    yield app, mail, report
    app.close()


def test_the_call_outranks_the_route_and_the_route_the_job(two):
    app, mail, report = two
    mail.enqueue()
    mail.bind().enqueue(queue="chosen")
    mail.bind().enqueue(connection="default")
    report.enqueue()
    assert held(app, "fast") == {("routed", "ready"): 1, ("chosen", "ready"): 1}
    assert held(app, None) == {("routed", "ready"): 1, ("default", "ready"): 1}


def test_a_workflow_across_two_connections_is_refused(two):
    app, mail, report = two
    for enqueue in (
        app.chain(report.bind(), mail.bind()).enqueue,
        app.chain(report.bind(), catch=mail.bind()).enqueue,
        app.batch([report.bind()], then=mail.bind()).enqueue,
        app.batch([report.bind(), app.chain(mail.bind())]).enqueue,
        lambda: app.enqueue_many([report.bind(), mail.bind()]),
    ):
        with pytest.raises(ConfigurationError, match=r"one atomic write.*mail.send to 'fast'"):
            enqueue()
    assert held(app, None) == held(app, "fast") == {}
    app.chain(report.bind(), mail.bind()).enqueue(connection="fast")
    assert held(app, "fast") == {("default", "ready"): 1, ("routed", "waiting"): 1}


def test_an_unknown_connection_is_refused(two):
    app, mail, _ = two
    for use in (
        lambda: app.route(mail, connection="x"),
        lambda: mail.bind().enqueue(connection="x"),
    ):
        with pytest.raises(
            ConfigurationError, match=r"no connection 'x'. This App has default, fast"
        ):
            use()
    with pytest.raises(ConfigurationError, match="Expected a URL or a store"):
        App(connections={"fast": 6379})


@pytest.mark.backends("sqlite")
def test_a_store_of_the_users_own_runs_everything(project):
    jobs = project.load("app/apps/own_store")
    members = [jobs.double.bind(1), jobs.app.chain(jobs.double.bind(2), jobs.double.bind(3))]
    jobs.app.batch(members, then=jobs.double.bind(4)).enqueue()
    worker = project.worker()
    wait_until(lambda: jobs.app.counts()["succeeded"] == 4)
    assert sorted(info.result for info in jobs.app.jobs()) == [2, 4, 6, 8]
    assert {mark["id"] for mark in project.marks("claimed")} == {i.id for i in jobs.app.jobs()}
    assert "a store of our own" in worker.output
    assert project.cli("backup", "saved").returncode == 0
    assert not any(project.backend.app().counts().values())
