"""A project keeps the libraries that it has: psycopg2, Django's pool, pytest-django."""

import os

import pytest

from tests.support.pooling import IS_POOLED
from tests.support.project import ROOT
from tests.support.waiting import module


@pytest.mark.parametrize("shop", ["postgres", "postgres+sqlite"], indirect=True)
def test_a_project_that_has_only_psycopg2(shop):
    module("psycopg2")
    shop.add("hidden/psycopg.py", "raise ImportError\n")
    shop.environment["PYTHONPATH"] = os.pathsep.join(map(str, [shop.folder / "hidden", ROOT]))
    shop.migrate()
    shop.worker()
    shop.script("on_psycopg2")


@pytest.mark.skipif(IS_POOLED, reason="it ends server sessions")
@pytest.mark.parametrize("shop", ["postgres+sqlite"], indirect=True)
def test_a_job_gets_no_dead_connection_from_djangos_pool(shop):
    module("psycopg_pool")
    shop.add("settings.py", "database |= {'CONN_MAX_AGE': 0, 'OPTIONS': {'pool': True}}\n")
    shop.migrate()
    shop.environment["PGAPPNAME"] = f"{shop.site.store.prefix}_worker"
    shop.worker()
    del shop.environment["PGAPPNAME"]
    shop.script("dead_pool")


def test_under_pytest_django_the_fixture_finds_the_app(shop):
    module("pytest_django")
    shop.copy("pytest_tests", "test_shop.py")
    assert "1 passed" in shop.finish("-m", "pytest", "test_shop.py")
