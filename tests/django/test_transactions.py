"""Jobs that commit with Django's transactions, and models and connections in jobs."""

import signal

import pytest

PLACES = ["sqlite", "postgres", "postgres+redis", "mysql", "mysql+sqlite"]


@pytest.mark.parametrize("shop", PLACES, indirect=True)
def test_a_job_exists_exactly_when_its_row_does(shop):
    shop.script("sales", status=-signal.SIGKILL)
    assert shop.worker("--stop-when-empty").wait(60) == 0
    rows = shop.site.sql(f"SELECT id FROM {shop.site.store.prefix}_sale ORDER BY id")
    assert sorted(mark["n"] for mark in shop.marks("bill")) == [1, 3, 5, 6, 8]
    assert [n for (n,) in rows] == [1, 3, 5, 6, 8]


@pytest.mark.parametrize("shop", ["postgres", "postgres+sqlite"], indirect=True)
def test_threads_and_tasks_never_join_each_others_transactions(shop):
    shop.script("threads_and_tasks")


def test_a_second_database_has_its_own_outbox(shop):
    shop.add("settings.py", "DATABASES['other'] = {**DATABASES['default'], 'NAME': 'other.db'}\n")
    shop.script("second_database")
    assert shop.worker("--stop-when-empty").wait(60) == 0
    assert [mark["n"] for mark in shop.marks("bill")] == [1]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_models_arrive_fresh_on_connections_that_work(shop):
    shop.migrate()
    shop.worker()
    shop.script("model_arguments")
