"""A schedule fires at the same moments whichever library its zone comes from."""

from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
import pytz
from dateutil import tz

from jobkeel import App

BERLIN = ZoneInfo("Europe/Berlin")


class Homemade(tzinfo):
    """Like many written by hand, it has no name and takes no notice of `fold`."""

    def utcoffset(self, moment):
        return timedelta(hours=1) + self.dst(moment)

    def dst(self, moment):
        return moment.replace(tzinfo=BERLIN, fold=1).dst()


def schedule(line, zone):
    app = App("sync://")
    return app.schedule(line, app.job(lambda: None, name="job").bind(), tz=zone)


@pytest.mark.parametrize(
    "zone",
    [
        pytz.timezone("Europe/Berlin"),
        datetime(2027, 7, 1, tzinfo=UTC).astimezone(pytz.timezone("Europe/Berlin")).tzinfo,
        tz.gettz("Europe/Berlin"),
        tz.tzstr("CET-1CEST,M3.5.0,M10.5.0/3"),
        Homemade(),
    ],
    ids=lambda zone: type(zone).__name__,
)
def test_ticks_across_both_changes_of_the_clocks(zone):
    for line in ("0 9 * * *", "30 2 * * *", "30 * * * *"):
        for day in (datetime(2027, 3, 27, tzinfo=UTC), datetime(2027, 10, 30, tzinfo=UTC)):
            found, right = (
                list(islice(schedule(line, each).timetable.after(day.timestamp()), 30))
                for each in (zone, BERLIN)
            )
            assert found == right


def test_a_zone_with_no_name_gives_one_identity():
    one, other = Homemade(), Homemade()
    assert schedule("@daily", one).identity == schedule("@daily", other).identity
