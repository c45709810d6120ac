"""A caller's psycopg2 connection as `tx=`."""

from contextlib import closing

import pytest

from tests.support.waiting import module


@pytest.mark.backends("postgres")
@pytest.mark.parametrize("autocommit", [False, True])
def test_a_job_commits_and_rolls_back_with_the_block(app, backend, autocommit):
    noop, extras = app.registry["noop"], module("psycopg2.extras")
    connect = module("psycopg2").connect
    with closing(connect(backend.url, cursor_factory=extras.RealDictCursor)) as connection:
        connection.autocommit = autocommit
        with pytest.raises(ZeroDivisionError), connection:
            noop.bind().enqueue(tx=connection)
            raise ZeroDivisionError
        with connection:
            kept = noop.bind().enqueue(tx=connection, id="once")
            assert noop.bind().enqueue(tx=connection, id="once").duplicate
            assert list(app.jobs()) == []
        assert [job.id for job in app.jobs()] == [kept.id]
