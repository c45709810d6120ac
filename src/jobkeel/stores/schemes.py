"""The schemes of store URLs. One that is not listed is refused, since it may ask for TLS."""

_POSTGRES = ("psycopg", "psycopg_async", "psycopg2", "psycopg2cffi", "asyncpg", "pg8000")
_MYSQL = (
    *("pymysql", "mysqldb", "cymysql", "aiomysql", "asyncmy"),
    *("mysqlconnector", "mariadbconnector"),
)
# The kind of store, and the drivers that SQLAlchemy's URLs name after a "+".
_SQL = {
    "sqlite": ("sqlite", ("pysqlite", "aiosqlite")),
    "sync": ("sync", ()),
    "postgresql": ("postgres", _POSTGRES),
    "postgres": ("postgres", _POSTGRES),
    "mysql": ("mysql", _MYSQL),
    "mariadb": ("mysql", _MYSQL),
}
_REDIS = {"redis": "redis", "valkey": "redis", "rediss": "rediss", "valkeys": "rediss"}
_WAYS = {"sentinel": "sentinel", "cluster": "cluster", "socket": "socket", "unix": "socket"}


def kind_of_scheme(scheme: str) -> str | None:
    base, plus, driver = scheme.lower().partition("+")
    if base in _SQL:
        kind, drivers = _SQL[base]
        return kind if not plus or driver in drivers else None
    return "redis" if redis_scheme(scheme) else None


def redis_scheme(scheme: str) -> str | None:
    """Its usual spelling: redis or rediss, and then +sentinel, +cluster, +socket or nothing."""
    if scheme.lower() == "unix":
        return "redis+socket"
    first, *words = scheme.lower().split("+")
    ways = [_WAYS.get(word) for word in words if word not in ("ssl", "tls")]
    if first not in _REDIS or len(ways) > 1 or None in ways:
        return None
    base = "rediss" if len(ways) < len(words) else _REDIS[first]
    spelling = f"{base}+{ways[0]}" if ways else base
    return None if spelling == "rediss+socket" else spelling
