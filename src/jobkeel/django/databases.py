"""Django's databases as URLs."""

from pathlib import Path
from typing import Any

from django.db import connections

from jobkeel.errors import ConfigurationError
from jobkeel.stores.sql.addresses import ADDRESS, CannotFollow, mysql_url, postgres_url
from jobkeel.stores.sql.postgres_url import with_setting

DIALECTS = {"postgresql": "postgres", "mysql": "mysql", "sqlite": "sqlite"}
_DJANGOS_OWN = {"assume_role", "isolation_level", "pool", "server_side_binding"}


def url_of(alias: str, folder: Path | None = None) -> str | None:
    """None for a database that is in memory, or of a kind that jobkeel does not know."""
    connection = connections[alias]
    config: dict[str, Any] = connection.settings_dict
    if connection.vendor == "sqlite":
        name = str(config["NAME"]).removeprefix("file:").partition("?")[0]
        return (
            None if connection.is_in_memory_db() else f"sqlite:///{(folder or Path.cwd()) / name}"
        )
    if connection.vendor not in DIALECTS:
        return None
    if connection.vendor == "postgresql":
        return _postgres_url(config)
    try:
        return _mysql_url(config, is_mysqlclient=connection.Database.__name__ == "MySQLdb")
    except CannotFollow as what:
        raise ConfigurationError(
            f"jobkeel's own connections cannot follow {what} in DATABASES[{alias!r}]['OPTIONS']. "
            'Give the same database in JOBKEEL["URL"], as mysql://user:password@host/database, '
            'or in JOBKEEL["OUTBOX"] if the store is elsewhere'
        ) from None


def _postgres_url(config: dict[str, Any]) -> str:
    options = {name: value for name, value in config["OPTIONS"].items() if name not in _DJANGOS_OWN}
    if role := config["OPTIONS"].get("assume_role"):
        options["options"] = with_setting(options.get("options"), "role", role)
    # Django's order: OPTIONS win over NAME, and lose to the other settings.
    return postgres_url({"dbname": config["NAME"] or None} | options | _address(config))


def _mysql_url(config: dict[str, Any], *, is_mysqlclient: bool) -> str:
    given = _address(config) | {"database": config["NAME"]}
    if config["HOST"].startswith("/"):
        given["unix_socket"] = given.pop("host")
    return mysql_url(given | config["OPTIONS"], is_mysqlclient=is_mysqlclient)


def _address(config: dict[str, Any]) -> dict[str, Any]:
    return {name: config[name.upper()] for name in ADDRESS if config[name.upper()]}
