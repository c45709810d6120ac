"""The servers, and the scratch space on each. A run wipes all that is named here."""

import os
import sys
from pathlib import Path

POSTGRES_SERVER = os.environ.get("BENCH_POSTGRES", "postgresql://postgres@127.0.0.1:5432")
MYSQL_SERVER = os.environ.get("BENCH_MYSQL", "mysql://root@127.0.0.1:3306")
REDIS = os.environ.get("BENCH_REDIS", "redis://127.0.0.1:6379/1")
RABBITMQ = os.environ.get("BENCH_RABBITMQ", "amqp://guest:guest@127.0.0.1:5672/")
DATABASE = "jobkeel_benchmark"
POSTGRES = f"{POSTGRES_SERVER}/{DATABASE}"
FOLDER = Path(__file__).resolve().parent.parent / ".work"
SQLITE = FOLDER / "benchmark.db"
URLS = {
    "sqlite": f"sqlite:///{SQLITE}",
    "postgres": POSTGRES,
    "mysql": f"{MYSQL_SERVER}/{DATABASE}",
    "redis": f"{REDIS}?durable=false",
    "rabbitmq": POSTGRES,
}


def module(*arguments):
    return [sys.executable, "-m", *map(str, arguments)]


def postgres(sql, url=POSTGRES):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None


def rabbitmq_depth(queue, *, delete=False):
    import pika

    with pika.BlockingConnection(pika.URLParameters(RABBITMQ)) as connection:
        channel = connection.channel()
        reply = (
            channel.queue_delete(queue) if delete else channel.queue_declare(queue, passive=True)
        )
        return reply.method.message_count


def wipe(backend):
    FOLDER.mkdir(exist_ok=True)
    if backend == "sqlite":
        for suffix in ("", "-wal", "-shm"):
            Path(f"{SQLITE}{suffix}").unlink(missing_ok=True)
    elif backend == "redis":
        import redis

        redis.Redis.from_url(REDIS, socket_timeout=120).flushdb()
    elif backend == "mysql":
        from urllib.parse import unquote, urlsplit

        import pymysql

        url = urlsplit(MYSQL_SERVER)
        login = {"user": url.username, "password": unquote(url.password or "")}
        with pymysql.connect(host=url.hostname, port=url.port, **login) as connection:
            connection.query(f"DROP DATABASE IF EXISTS {DATABASE}")
            connection.query(f"CREATE DATABASE {DATABASE}")
    else:
        postgres(f"DROP DATABASE IF EXISTS {DATABASE} WITH (FORCE)", f"{POSTGRES_SERVER}/postgres")
        postgres(f"CREATE DATABASE {DATABASE}", f"{POSTGRES_SERVER}/postgres")
