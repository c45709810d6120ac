"""From a URL to a store."""

import re
from pathlib import Path
from urllib.parse import quote, unquote, unquote_plus

from jobkeel.errors import ConfigurationError, needing_extra
from jobkeel.stores.protocol import Store
from jobkeel.stores.schemes import kind_of_scheme
from jobkeel.stores.url_errors import redact

_FILE_OPTION = re.compile(
    r"([?&](?:sslrootcert|sslcert|sslkey|sslcrl|sslcrldir|passfile|unix_socket|ssl_ca|ssl_cert"
    r"|ssl_key|ssl_ca_certs|ssl_certfile|ssl_keyfile|ssl-ca|ssl-cert|ssl-key|sslca|socket)=)([^&]+)"
)
# RabbitMQ's driver takes its files in one option, which holds a Python dict.
_BROKER_TLS = re.compile(r"(?<=[?&]ssl_options=)[^&]+")
_BROKER_FILE = re.compile(
    r"""((?:ca_certs|cafile|capath|certfile|keyfile)['"]\s*:\s*['"])([^'"]+)"""
)


def kind_of(url: str) -> str:
    scheme, separator, _ = url.partition("://")
    kind = kind_of_scheme(scheme) if separator else None
    if kind is None:
        raise ConfigurationError(
            f"{redact(url)!r} is not a store URL. Start it with sqlite:///, postgresql://, "
            "mysql://, redis://, rediss://, redis+sentinel://, redis+cluster://, redis+socket:// "
            "or sync://"
        )
    return kind


def sqlite_path(url: str) -> Path:
    rest = url.partition("://")[2]
    if not rest.startswith("/") or rest in ("/", "/:memory:") or "?" in rest:
        raise ConfigurationError(
            f"{redact(url)!r} must name a file, with no options: sqlite:///relative.db or "
            "sqlite:////absolute.db. For jobs that run in the caller, use sync://"
        )
    return Path(rest[1:]).expanduser().absolute()


def anchored(url: str, folder: Path) -> str:
    """The URL with each relative path in it made to start at `folder`."""

    def absolute(option: re.Match[str]) -> str:
        path = unquote(option[2])
        if Path(path).is_absolute() or option[0][1:] == "sslrootcert=system":
            return option[0]
        return option[1] + quote(str(folder / Path(path).expanduser()))

    def absolute_in_dict(option: re.Match[str]) -> str:
        given = unquote_plus(option[0])
        return quote(_BROKER_FILE.sub(lambda m: m[1] + (folder / m[2]).as_posix(), given))

    scheme, separator, rest = url.partition(":///")
    if scheme.lower().partition("+")[0] != "sqlite":
        return _BROKER_TLS.sub(absolute_in_dict, _FILE_OPTION.sub(absolute, url))
    if rest in ("", ":memory:") or "?" in rest:  # `sqlite_path` refuses it
        return url
    return f"{scheme}{separator}{folder / Path(rest).expanduser()}"


def location(url: str) -> tuple[str, str]:
    """The server and the database that a URL names, without its account and its options."""
    scheme, _, rest = url.partition("://")
    kind = kind_of_scheme(scheme) or scheme
    if kind == "sqlite":
        return "", url
    server, _, database = rest.partition("?")[0].rpartition("@")[2].partition("/")
    if kind == "redis" and (option := re.search(r"[?&](?:db|virtual_host)=(\d+)", rest)):
        database = f"{database}/{option[1]}".lstrip("/")
    return server.lower(), f"{kind}/{database or 0}"


def open_store(url: str, prefix: str, *, is_applications: bool = False) -> Store:
    """The store that `url` names. It connects when it is first used."""
    kind = kind_of(url)
    if kind == "redis":
        with needing_extra("Redis", "redis"):
            from jobkeel.stores.redis.store import RedisStore
        return RedisStore(url, prefix)

    from jobkeel.stores.sql.store import SqlStore

    if kind in ("sqlite", "sync"):
        from jobkeel.stores.sql.sqlite import SqliteDatabase, SqliteFile

        if is_applications:
            return SqlStore(SqliteFile(sqlite_path(url), prefix))
        return SqlStore(SqliteDatabase(sqlite_path(url) if kind == "sqlite" else None, prefix))
    if kind == "postgres":
        with needing_extra("PostgreSQL", "postgres"):
            from jobkeel.stores.sql.postgres import PostgresDatabase
        return SqlStore(PostgresDatabase(url, prefix))
    with needing_extra("MySQL", "mysql"):
        from jobkeel.stores.sql.mysql import MysqlDatabase
    return SqlStore(MysqlDatabase(url, prefix))
