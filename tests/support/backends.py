"""The back ends that tests run on. Each test gets a prefix of its own, and its data is removed."""

import atexit
import os
import re
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

from jobkeel import App
from tests.support.broker import delete_queues, is_up
from tests.support.pooling import IS_POOLED
from tests.support.servers import PrivatePgBouncer
from tests.support.waiting import unavailable

POSTGRES_URL = os.environ.get(
    "JOBKEEL_TEST_POSTGRES", "postgresql://postgres@127.0.0.1:5432/postgres"
)
MYSQL_URL = os.environ.get(
    "JOBKEEL_TEST_MYSQL", "mysql://root@127.0.0.1:3306/test?ssl_disabled=true"
)
REDIS_URL = os.environ.get("JOBKEEL_TEST_REDIS", "redis://127.0.0.1:6379/2?durable=false")
BROKER_URL = os.environ.get("JOBKEEL_TEST_RABBITMQ", "amqp://guest:guest@127.0.0.1:5672/")


@dataclass
class Backend:
    name: str
    url: str
    prefix: str = field(default_factory=lambda: f"test_{uuid.uuid4().hex[:12]}")
    broker: str | None = None

    @property
    def environment(self):
        """What makes a plain `App()` in another process use this back end."""
        broker = {"JOBKEEL_BROKER": self.broker} if self.broker else {}
        return {"JOBKEEL_URL": self.url, "JOBKEEL_PREFIX": self.prefix, **broker}

    def app(self, **settings):
        return App(self.url, prefix=self.prefix, broker=self.broker, **settings)


@contextmanager
def needing(server, variable):
    try:
        yield
    except Exception as error:
        unavailable(f"no {server} at JOBKEEL_TEST_{variable}: {error}")


@contextmanager
def sqlite(folder):
    yield Backend("sqlite", f"sqlite:///{folder}/jobs.db")


@contextmanager
def postgres(folder):
    with needing("PostgreSQL", "POSTGRES"):
        import psycopg

        psycopg.connect(POSTGRES_URL, connect_timeout=5).close()
    backend = Backend("postgres", POSTGRES_URL)
    try:
        with ExitStack() as stack:
            if IS_POOLED:
                backend.url = stack.enter_context(PrivatePgBouncer(POSTGRES_URL)).url
            yield backend
    finally:
        with psycopg.connect(POSTGRES_URL, autocommit=True) as connection:
            like = (f"{backend.prefix}%",)
            for (name,) in connection.execute(
                "SELECT proname FROM pg_proc WHERE proname LIKE %s", like
            ):
                connection.execute(f"DROP FUNCTION {name} CASCADE")
            for (name,) in connection.execute(
                "SELECT tablename FROM pg_tables WHERE tablename LIKE %s", like
            ):
                connection.execute(f"DROP TABLE {name} CASCADE")


def connect_mysql(url=MYSQL_URL, **options):
    import pymysql

    from jobkeel.stores.sql.mysql_url import connection_options

    return pymysql.connect(**connection_options(url), **options)


@contextmanager
def mysql(folder):
    with needing("MySQL or MariaDB", "MYSQL"):
        connect_mysql().close()
    backend = Backend("mysql", MYSQL_URL)
    try:
        yield backend
    finally:
        with connect_mysql(autocommit=True) as connection, connection.cursor() as cursor:
            cursor.execute("SET lock_wait_timeout = 30, foreign_key_checks = 0")
            if cursor.execute("SHOW TABLES LIKE %s", (f"{backend.prefix}%",)):
                cursor.execute(f"DROP TABLE {', '.join(name for (name,) in cursor.fetchall())}")


def connect_redis(url=REDIS_URL):
    from redis import Redis

    return Redis.from_url(re.sub(r"durable=\w+&?", "", url), socket_timeout=30)


@contextmanager
def redis(folder):
    with needing("Redis", "REDIS"):
        client = connect_redis()
        client.ping()
    backend = Backend("redis", REDIS_URL)
    with client:
        try:
            yield backend
        finally:
            if keys := list(client.scan_iter(f"{{{backend.prefix}*", count=10_000)):
                client.unlink(*keys)


@cache
def _pooler_url():
    pooler = PrivatePgBouncer(POSTGRES_URL).__enter__()
    atexit.register(pooler.__exit__)
    return pooler.url


@contextmanager
def pgbouncer(folder):
    with postgres(folder) as behind:
        yield Backend("pgbouncer", _pooler_url(), behind.prefix)


@contextmanager
def rabbitmq(folder):
    if not is_up(BROKER_URL):
        unavailable("no RabbitMQ at JOBKEEL_TEST_RABBITMQ")
    with postgres(folder) as store:
        try:
            yield Backend("rabbitmq", store.url, store.prefix, BROKER_URL)
        finally:
            delete_queues(BROKER_URL, store.prefix, _job_queues(store.prefix))


def _job_queues(prefix):
    import psycopg

    with suppress(psycopg.Error), psycopg.connect(POSTGRES_URL) as connection:
        sql = f"SELECT queue FROM {prefix}_live_jobs UNION SELECT queue FROM {prefix}_tallies"
        return [queue for (queue,) in connection.execute(sql)]
    return []


STORES = {"sqlite": sqlite, "postgres": postgres, "mysql": mysql, "redis": redis}
# The stores, and the ways to reach them through something else
BACKENDS = {**STORES, "rabbitmq": rabbitmq, "pgbouncer": pgbouncer}


def chosen(names):
    """Those of `names` that JOBKEEL_TEST_BACKENDS lists; all of them if it is not set."""
    wanted = os.environ.get("JOBKEEL_TEST_BACKENDS")
    return [name for name in names if not wanted or name in wanted.split(",")]


@contextmanager
def open_backend(name, folder, *, migrate=True):
    with BACKENDS[name](folder) as backend:
        if migrate:
            app = backend.app()
            app.migrate()
            app.close()
        yield backend
