"""What jobkeel's own connections take from an SQLAlchemy engine."""

import shutil
import ssl
from contextlib import closing

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import sessionmaker

from jobkeel import App, ConfigurationError
from jobkeel.errors import StoreUnavailable
from jobkeel.sqlalchemy import install
from jobkeel.sqlalchemy.address import url_of
from tests.support.servers import PrivateMariaDB, PrivatePostgres, self_signed
from tests.support.waiting import module


def engine_of(url, **options):
    if "asyncpg" in url:
        module("asyncpg")
        return create_async_engine(url, **options).sync_engine
    return create_engine(url, **options)


def ask(tmp_path, engine, sql):
    """One value, as jobkeel's own connection to the engine's database gets it."""
    with closing(App(f"sqlite:///{tmp_path}/jobs.db")) as app:
        install(app, sessionmaker(engine))
        (outbox,) = app.outboxes()
        with outbox.database.reading() as session:
            return session.query(sql)[0][-1]


@pytest.mark.parametrize(
    ("url", "connect_args", "expected"),
    [
        ("psycopg://:a%20b%2Bc@h/d", {}, {"password": "a b+c"}),
        ("psycopg://h/d?options=-c%20search_path%3Dx", {}, {"options": "-c search_path=x"}),
        ("psycopg:///d?host=a:1&host=b:2", {}, {"host": "a,b", "port": "1,2"}),
        ("asyncpg:///d?host=a:1&host=b:2", {}, {"host": "a,b", "port": "1,2"}),
        ("psycopg://h/d", {"sslmode": "require", "prepare_threshold": 0}, {"sslmode": "require"}),
        ("asyncpg://h/d?ssl=require", {"statement_cache_size": 0}, {"sslmode": "require"}),
        (
            "asyncpg://h/d",
            {"server_settings": {"search_path": "a, b", "jit": "off"}},
            {"options": r"-c search_path=a,\ b"},
        ),
    ],
)
def test_libpq_gets_what_the_engines_driver_does(url, connect_args, expected):
    engine = engine_of(f"postgresql+{url}", connect_args=connect_args)
    assert conninfo_to_dict(url_of(engine)) == {"host": "h", "dbname": "d"} | expected


def test_tls_that_a_listener_adds_is_followed():
    engine = create_engine("postgresql+psycopg://h/d")
    event.listen(engine, "do_connect", lambda *given: given[-1].update(sslmode="require"))
    assert url_of(engine) == "postgresql://h/d?sslmode=require"


def test_what_cannot_be_followed_is_refused_with_the_cure(tmp_path):
    maker = sessionmaker(create_engine("postgresql+psycopg://h/d", creator=lambda: None))
    install(app := App(f"sqlite:///{tmp_path}/jobs.db"), maker)
    with pytest.raises(ConfigurationError, match="url="):
        app.outboxes()
    install(app := App(f"sqlite:///{tmp_path}/jobs.db"), maker, url="postgresql://other/d")
    assert [outbox.description for outbox in app.outboxes()] == ["postgresql://other/d"]


@pytest.fixture
def stranger(tmp_path):
    """A certificate that the server's is not signed by."""
    return self_signed(tmp_path)[0]


@pytest.mark.backends("postgres")
def test_postgres_is_verified_as_the_engine_demands(backend, tmp_path, stranger):
    server = PrivatePostgres()
    certificate, key = self_signed(server.folder)
    key.chmod(0o600)
    if server.user:
        shutil.chown(key, server.user)
    server.options = ("-l", f"--ssl_cert_file={certificate}", f"--ssl_key_file={key}")
    sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    with server:
        for driver, arguments in {
            "psycopg": lambda file: {"sslmode": "verify-full", "sslrootcert": str(file)},
            "asyncpg": lambda file: {"ssl": ssl.create_default_context(cafile=file)},
        }.items():
            url = server.url.replace("://", f"+{driver}://")
            assert ask(tmp_path, engine_of(url, connect_args=arguments(certificate)), sql) is True
            with pytest.raises(StoreUnavailable, match="certificate verify failed"):
                ask(tmp_path, engine_of(url, connect_args=arguments(stranger)), sql)


@pytest.mark.backends("mysql")
def test_mysql_is_verified_as_the_engine_demands(backend, tmp_path, stranger):
    server = PrivateMariaDB()
    certificate, key = self_signed(server.folder)
    server.options = (f"--ssl-cert={certificate}", f"--ssl-key={key}")
    url, sql = f"mysql+pymysql://root@127.0.0.1:{server.port}/test", "SHOW STATUS LIKE 'Ssl_cipher'"
    with server:
        assert ask(tmp_path, create_engine(url), sql)  # it is preferred, though nothing asks for it
        for make in (
            lambda file: create_engine(f"{url}?ssl_ca={file}"),
            lambda file: create_engine(url, connect_args={"ssl": {"ca": str(file)}}),
            lambda file: create_engine(
                url, connect_args={"ssl": ssl.create_default_context(cafile=file)}
            ),
        ):
            assert ask(tmp_path, make(certificate), sql)
            with pytest.raises(StoreUnavailable, match="certificate verify failed"):
                ask(tmp_path, make(stranger), sql)
