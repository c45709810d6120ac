"""The meaning of MySQL's error numbers."""

from jobkeel.errors import Conflict, SchemaError, StoreError, StoreFull, StoreUnavailable
from jobkeel.stores.sql.caller import CONFLICTS, NEEDS_ROW_LOG, STATEMENT_LOG
from jobkeel.stores.url_errors import redact, scrub
from jobkeel.wording import command

FULL = {1021, 1114}
# Refused, cut off, shutting down, or read-only after a failover. The client's codes are 2xxx.
UNAVAILABLE = {0, 1040, 1044, 1045, 1047, 1049, 1053, 1129, 1130, 1203, 1226, 1290, 1317, 1698}
UNAVAILABLE |= {1792, 1836, 1927, 4031, *range(1156, 1162), *range(2000, 3000)}


def error_code(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def translate(error: Exception, url: str) -> StoreError:
    """jobkeel's error for a driver's, by its number."""
    code = error_code(error)
    message = scrub(str(error.args[-1] if error.args else "") or "the connection is closed", url)
    where = f"The MySQL store {redact(url)}"
    if code in CONFLICTS:
        return Conflict(message)
    if code == 1146:
        return SchemaError(f"{where} lacks jobkeel's tables. Run: {command('migrate')}")
    if code in FULL or "No space left" in message:
        return StoreFull(f"{where} is full. Free some disk space. ({message})")
    if code in UNAVAILABLE:
        return StoreUnavailable(f"{where} is unreachable: {message}. Check the URL and the server.")
    return StoreError(f"{where} refused: {STATEMENT_LOG if code == NEEDS_ROW_LOG else message}")
