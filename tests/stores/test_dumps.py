import pytest


@pytest.mark.backends("sqlite", "postgres", "mysql")
def test_a_deployment_during_a_dump_waits_for_nothing(project):
    jobs = project.load("stores/apps/echo")
    database = jobs.app.connection().store.database
    with database.frozen() as dump:
        tables = "migrations live_jobs done_jobs labels cell_values tallies failure_tallies"
        for table in tables.split():
            dump.query(f"SELECT * FROM {database.prefix}_{table}")
        assert jobs.app.migrate() == 0
        project.worker()
        handles = jobs.app.enqueue_many(jobs.echo.bind(number) for number in range(500))
        assert handles[-1].result(30) == 499
        assert dump.query(f"SELECT COUNT(*) FROM {database.done}")[0][0] == 0
