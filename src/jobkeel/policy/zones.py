"""Adapts any `tzinfo` to the standard library's rules, which cron's arithmetic relies on."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo

from jobkeel.errors import ConfigurationError
from jobkeel.model.values.moments import zone_name

DAY = timedelta(days=1)


def named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, TypeError, ValueError, OSError):
        raise ConfigurationError(
            f"There is no time zone {name!r:.80}. Use a name such as 'Europe/Madrid'"
        ) from None


def storable(zone: tzinfo) -> str | float:
    """The name or the fixed offset of a zone that `standard` gave."""
    if not isinstance(zone, AdaptedZone) and (name := getattr(zone, "key", None)):
        return str(name)
    offset = (zone.wrapped if isinstance(zone, AdaptedZone) else zone).utcoffset(None)
    if offset is None:
        raise ConfigurationError(
            f"The time zone {zone} has no standard name, so it cannot be stored. "
            "Use a name such as 'Europe/Madrid'"
        )
    return offset.total_seconds()


def standard(zone: tzinfo) -> tzinfo:
    from zoneinfo import ZoneInfo

    if type(zone) is timezone:
        return zone
    if name := zone_name(zone):
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            pass
    return AdaptedZone(zone)


class AdaptedZone(tzinfo):
    """Wraps a zone, and uses only its conversion from UTC, which every library does alike."""

    def __init__(self, zone: tzinfo) -> None:
        self.wrapped = zone

    def __str__(self) -> str:
        """Part of a schedule's identity, so it must be the same in every process."""
        if " at 0x" not in (text := str(self.wrapped)):
            return text
        offsets = (self._offset_at(datetime(2025, month, 1)) for month in (1, 7))  # noqa: DTZ001
        return " ".join([type(self.wrapped).__name__, *(str(timezone(each)) for each in offsets)])

    def _offset_at(self, utc: datetime) -> timedelta:
        return utc.replace(tzinfo=UTC).astimezone(self.wrapped).replace(tzinfo=None) - utc

    def utcoffset(self, moment: datetime | None) -> timedelta | None:
        if moment is None:
            return None
        wall = moment.replace(tzinfo=None)
        around = [self._offset_at(wall - DAY), self._offset_at(wall + DAY)]
        possible = [offset for offset in around if self._offset_at(wall - offset) == offset]
        return possible[0] if len(possible) == 1 else around[moment.fold]

    def fromutc(self, moment: datetime) -> datetime:
        offset = self._offset_at(moment.replace(tzinfo=None))
        local = moment + offset
        return local if self.utcoffset(local) == offset else local.replace(fold=1)

    def dst(self, moment: datetime | None) -> None:
        return None

    def tzname(self, moment: datetime | None) -> str:
        return str(self)
