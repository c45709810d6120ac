"""The back ends that tests run on. Each test gets a prefix of its own, and its data is removed."""

import os
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

from jobkeel import App
from tests.support.waiting import unavailable

POSTGRES_URL = os.environ.get(
    "JOBKEEL_TEST_POSTGRES", "postgresql://postgres@127.0.0.1:5432/postgres"
)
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
def sqlite(folder):
    yield Backend("sqlite", f"sqlite:///{folder}/jobs.db")


@contextmanager
def postgres(folder):
    try:
        import psycopg

        psycopg.connect(POSTGRES_URL, connect_timeout=5).close()
    except Exception as error:
        unavailable(f"no PostgreSQL at JOBKEEL_TEST_POSTGRES: {error}")
    backend = Backend("postgres", POSTGRES_URL)
    try:
        yield backend
    finally:
        with psycopg.connect(POSTGRES_URL, autocommit=True) as connection:
            like = (f"{backend.prefix}%",)
            for (name,) in connection.execute(
                "SELECT proname FROM pg_proc WHERE proname LIKE %s", like
            ):
                connection.execute(f"DROP FUNCTION {name}")
            for (name,) in connection.execute(
                "SELECT tablename FROM pg_tables WHERE tablename LIKE %s", like
            ):
                connection.execute(f"DROP TABLE {name} CASCADE")


STORES = {"sqlite": sqlite, "postgres": postgres}
BACKENDS = {**STORES}  # the stores, and the ways to reach them through something else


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
