"""A stored schedule changes exactly when the caller's transaction commits."""

from contextlib import closing

import pytest

from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    ("dialect", "store"), [("postgres", "postgres"), ("mysql", "mysql"), ("sqlite", "redis")]
)
def test_an_open_transaction_holds_up_no_tick(make_site, dialect, store):
    site, project = make_site(dialect, store)
    if not site.is_shared:
        project.environment["JOBKEEL_OUTBOX"] = site.url
    tasks = project.load("client/apps/stored")
    app = tasks.app
    app.migrate()
    app.save_schedule("old", 0.1, tasks.report.bind("old"))
    project.worker()

    def change(connection, n):
        connection.cursor().execute(f"INSERT INTO {site.table} VALUES ({n})")
        app.save_schedule("old", 0.2, tasks.report.bind("replaced"), tx=connection)
        app.delete_schedule("old", tx=connection)
        app.save_schedule(f"new {n}", 0.1, tasks.report.bind("new"), tx=connection)

    with closing(site.connect()) as connection:
        change(connection, 1)
        connection.rollback()
        change(connection, 2)
        project.wait_for_marks("report", len(project.marks("report")) + 3)
        assert [each.name for each in app.stored_schedules()] == ["old"]
        assert {mark["customer"] for mark in project.marks("report")} == {"old"}
        connection.commit()
        wait_until(lambda: "new" in {mark["customer"] for mark in project.marks("report")})
    assert [each.name for each in app.stored_schedules()] == ["new 2"]
