"""PostgreSQL as hosts provide it, on each driver."""

import socket
import threading
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from jobkeel.errors import ConfigurationError, StoreUnavailable
from jobkeel.stores.sql import postgres, postgres_driver
from jobkeel.stores.sql.postgres_url import read_url
from jobkeel.stores.urls import open_store
from tests.conformance import test_store as conformance
from tests.support.pooling import IS_POOLED
from tests.support.proxy import Proxy
from tests.support.servers import PrivatePgBouncer
from tests.support.stores import add, another_store, job
from tests.support.waiting import module, wait_until

pytestmark = [
    pytest.mark.backends("postgres"),
    pytest.mark.skipif(IS_POOLED, reason="they need the server itself"),
]


@pytest.fixture(params=["psycopg", "psycopg2"])
def driver(request, monkeypatch):
    if request.param == "psycopg2":
        module("psycopg2")
        from jobkeel.stores.sql.postgres_psycopg2 import Psycopg2Session

        monkeypatch.setattr(postgres_driver, "installed", lambda: Psycopg2Session)


def with_options(url, options):
    return f"{url}{'&' if '?' in url else '?'}{options}"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql+asyncpg://h/d?ssl=require", {"sslmode": "require"}),
        ("postgresql://h/d?ssl=true&sslmode=disable", {"sslmode": "require"}),
        ("postgresql://h/d?sslmode=require&sslaccept=strict", {"sslmode": "verify-full"}),
        ("postgres://h/d?sslmode=no-verify&supa=base-pooler.x", {"sslmode": "require"}),
        ("postgres://h/d?pgbouncer=true&connection_limit=1&schema=public", {}),
        ("postgres://h/d?schema=shop", {"options": "-c search_path=shop"}),
        ("postgresql+psycopg://h/d?options=-c+role%3Dr", {"options": "-c role=r"}),
        ("postgresql+psycopg2:///d?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("postgres://u:p?a%20s+s@h/d?ssl=false", {"password": "p?a s+s", "sslmode": "disable"}),
    ],
)
def test_a_pasted_url_is_understood(url, expected):
    found = read_url(url, conninfo_to_dict).parameters
    found.pop("user", None)
    assert found == {"host": "h", "dbname": "d"} | expected


def test_a_wrong_option_is_refused_at_once(driver):
    for options in ("ssl=sometimes", "pgbouncer=maybe", "nonsense=1"):
        with pytest.raises(ConfigurationError, match=options.partition("=")[0]):
            open_store(f"postgresql://127.0.0.1/db?{options}", "jobkeel")


@pytest.mark.parametrize("driver", ["psycopg2"], indirect=True)
@pytest.mark.parametrize(
    "check",
    [
        conformance.test_jobs_and_cells_come_back_exactly,
        conformance.test_names_that_look_alike_stay_apart,
        conformance.test_a_conflict_of_any_kind_applies_nothing,
        conformance.test_times_include_their_bound,
        conformance.test_thousands_at_once,
    ],
)
def test_psycopg2_keeps_the_rules_though_the_server_rounds_numbers(driver, backend, check):
    url = with_options(backend.url, "options=-cextra_float_digits%3D-15")
    with closing(another_store(backend, url)) as store:
        check(store)


def test_a_server_that_goes_silent_is_given_up(driver, backend, monkeypatch):
    with Proxy(backend.url) as proxy, closing(another_store(backend, proxy.url)) as store:
        store.now()
        proxy.silence()
        with monkeypatch.context() as patch, pytest.raises(StoreUnavailable, match="no answer"):
            patch.setattr(postgres, "REPLY_TIMEOUT", 0.2)
            store.now()
        assert store.now()


def test_silent_hosts_are_waited_for_side_by_side(driver, backend):
    """Each stays silent until all three have a caller, which no caller in turn would see."""
    together, parts = threading.Barrier(3), urlsplit(backend.url)

    def stay_silent(listener):
        with listener.accept()[0]:
            together.wait(3)

    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        for listener in silent:
            threading.Thread(target=stay_silent, args=(listener,), daemon=True).start()
        user, at, live = parts.netloc.rpartition("@")
        hosts = ",".join(f"127.0.0.1:{each.getsockname()[1]}" for each in silent)
        url = parts._replace(netloc=f"{user}{at}{hosts},{live}").geturl()
        store = stack.enter_context(closing(another_store(backend, url)))
        assert len(add(store, job())) == 1
        assert not together.broken
    with pytest.raises(StoreUnavailable, match="refused"):
        another_store(backend, url.replace(f",{live}", "")).now()


def test_a_direct_connection_listens(driver, backend):
    with closing(another_store(backend)) as store, closing(store.listen()) as listener:
        assert not listener.wait(0.01)
        store.notify()
        assert listener.wait(30)


@pytest.mark.parametrize("options", ["", "?pgbouncer=true"])
def test_through_a_pooler_work_is_heard_of_and_nothing_listens(driver, backend, options):
    with ExitStack() as stack:
        url = stack.enter_context(PrivatePgBouncer(backend.url)).url
        store = stack.enter_context(closing(another_store(backend, url + options)))
        listener = stack.enter_context(closing(store.listen()))
        assert not listener.wait(0.01)
        add(store, job())
        wait_until(lambda: listener.wait(0.1))
        for _ in range(2):  # each open transaction holds one of the pooler's two connections
            shared = stack.enter_context(psycopg.connect(url))
            assert shared.execute("SELECT pg_listening_channels()").fetchall() == []
