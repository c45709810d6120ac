"""Times with their zones, as text such as "2027-03-24T09:00:00+01:00[Europe/Berlin]"."""

import re
from datetime import datetime, time, timezone, tzinfo
from typing import Any

FOLD = "[fold]"
_ZONE_NAME = re.compile(r"[\w+-]+(/[\w+-]+)*")


def zone_name(zone: Any) -> str | None:
    """The name in the time zone database, for a zone of zoneinfo, pytz or dateutil."""
    for attribute in ("key", "zone", "_filename"):
        if isinstance(name := getattr(zone, attribute, None), str):
            name = name.rpartition("zoneinfo/")[2]
            return name if _ZONE_NAME.fullmatch(name) else None
    return None


def suffix(moment: datetime | time) -> str:
    """The text after a time's UTC offset: its zone and its fold, if it has them."""
    label = _label(moment.tzinfo) if moment.tzinfo else ""
    return (f"[{label}]" if label else "") + (FOLD if moment.fold else "")


def _label(zone: tzinfo) -> str:
    offset = zone.utcoffset(None)
    if isinstance(zone, timezone):
        given = zone.tzname(None)
        return "" if given == timezone(zone.utcoffset(None)).tzname(None) else f"name:{given}"
    if name := zone_name(zone):
        # Arithmetic differs from library to library, so a zone arrives as the same library's.
        library = type(zone).__module__.partition(".")[0]
        return f"{library}:{name}" if library in ("pytz", "dateutil") else name
    if offset is None:
        raise ValueError(
            f"its time zone, a {type(zone).__name__}, has no name by which a worker could find "
            "it. Convert it with .astimezone(ZoneInfo(...)) or .astimezone(UTC)"
        )
    return ""


def _find_zone(label: str, moment: datetime | time) -> Any:
    library, _, name = label.partition(":") if ":" in label else ("", "", label)
    if library == "name" and (offset := moment.utcoffset()) is not None:
        return timezone(offset, name)
    if not _ZONE_NAME.fullmatch(name):
        return None
    try:
        if library == "pytz":
            import pytz  # type: ignore[import-untyped,unused-ignore]

            return pytz.timezone(name)
        if library == "dateutil":
            from dateutil import tz  # type: ignore[import-untyped,unused-ignore]

            return tz.gettz(name)
    except (ImportError, KeyError):
        pass  # the standard library may still know it
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        return None


def restore(moment: datetime | time, text: str) -> datetime | time:
    """Give a moment that has only a UTC offset the zone and fold that `suffix` wrote."""
    if text.endswith(FOLD):
        moment, text = moment.replace(fold=1), text.removesuffix(FOLD)
    if not text:
        return moment
    if not text.endswith("]") or (zone := _find_zone(text[1:-1], moment)) is None:
        raise ValueError(f"there is no time zone {text}")
    offset, local = moment.utcoffset(), moment.replace(tzinfo=zone)
    if isinstance(moment, time) or offset is None or local.utcoffset() == offset:
        return local
    converted = moment.astimezone(zone)
    if converted.utcoffset() != offset:
        # pytz has one tzinfo for each offset, and arithmetic leaves a time with its old one.
        for variant in getattr(zone, "_tzinfos", {}).values():
            if (local := moment.replace(tzinfo=variant)).utcoffset() == offset:
                return local
    return converted.replace(fold=1) if moment.fold else converted
