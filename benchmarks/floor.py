"""The floor: one process claims 1,000 bare rows and deletes them, with no job and no history."""

import sqlite3
import time

import psycopg
import redis

from benchmarks import servers
from benchmarks.compare import header, number, row

JOBS, CLAIM = 200_000, 1000
PAYLOAD = b'{"name":"noop","args":{"number":123456}}'
REDIS_CLAIM = """
local ids = redis.call('LPOP', 'ready', ARGV[1])
if not ids then return {{}} end
redis.call('SADD', 'claimed', unpack(ids))
return {ids, redis.call('HMGET', 'payloads', unpack(ids))}
"""
REDIS_DELETE = (
    "redis.call('SREM', 'claimed', unpack(ARGV)) redis.call('HDEL', 'payloads', unpack(ARGV))"
)


def sql_cycle(connection, locking=""):
    first = f"SELECT id FROM jobs WHERE NOT claimed ORDER BY id LIMIT {CLAIM} {locking}"
    among = f"= ANY(ARRAY({first}))" if locking else f"IN ({first})"
    claim = f"UPDATE jobs SET claimed = TRUE WHERE id {among} RETURNING id, payload"

    def cycle():
        ids = ",".join(str(found[0]) for found in connection.execute(claim).fetchall())
        return ids and connection.execute(f"DELETE FROM jobs WHERE id IN ({ids})")

    return cycle


def sqlite():
    connection = sqlite3.connect(servers.SQLITE)
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE jobs (id INTEGER PRIMARY KEY, claimed DEFAULT FALSE, payload)"
    )
    connection.executemany("INSERT INTO jobs (payload) VALUES (?)", [(PAYLOAD,)] * JOBS)
    connection.commit()
    connection.isolation_level = None
    return sql_cycle(connection)


def postgres():
    connection = psycopg.connect(servers.POSTGRES, autocommit=True)
    connection.execute("CREATE TABLE jobs (id bigint PRIMARY KEY, claimed boolean, payload bytea)")
    fill = "INSERT INTO jobs SELECT generate_series(1, %s), FALSE, %s"
    connection.execute(fill, (JOBS, PAYLOAD))
    connection.execute("ANALYZE")
    return sql_cycle(connection, "FOR UPDATE SKIP LOCKED")


def redis_lists():
    client = redis.Redis.from_url(servers.REDIS)
    client.rpush("ready", *range(JOBS))
    client.hset("payloads", mapping=dict.fromkeys(range(JOBS), PAYLOAD))
    claim, delete = client.register_script(REDIS_CLAIM), client.register_script(REDIS_DELETE)
    return lambda: (ids := claim(args=[CLAIM])[0]) and not delete(args=ids)


def main():
    header("Back end", "Floor, rows/s")
    for backend, prepare in {"sqlite": sqlite, "postgres": postgres, "redis": redis_lists}.items():
        servers.wipe(backend)
        cycle, began = prepare(), time.perf_counter()
        while cycle():
            pass
        row(backend, number(JOBS / (time.perf_counter() - began)))
