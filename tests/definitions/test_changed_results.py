"""Wrappers that change what a function gives."""

import functools
from datetime import date
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync, sync_to_async

from jobkeel import App, JobFailed

DAY = date(2027, 1, 5)


def same(day: date) -> date:
    return day


async def asame(day: date) -> date:
    return day


def annotated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs) -> tuple[date, Decimal]:
        return function(*args, **kwargs), Decimal(1)

    return wrapper


def through(change):
    @functools.wraps(same)
    def wrapper(*args, **kwargs):
        return change(same(*args, **kwargs))

    return wrapper


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (annotated(same), (DAY, Decimal(1))),
        (through(str), "2027-01-05"),
        (through(lambda day: None), None),
        (through(lambda day: day), DAY),
        (async_to_sync(asame), DAY),
        (annotated(async_to_sync(asame)), (DAY, Decimal(1))),
        (sync_to_async(same), DAY),
    ],
)
def test_the_result_is_the_wrappers(function, result):
    assert App("sync://").job(function, name="job").enqueue(DAY).result() == result


def test_async_to_sync_keeps_the_name():
    job = App("sync://").job(async_to_sync(asame))
    assert job.name.endswith(".asame")
    assert job(DAY) == DAY


def test_a_result_that_would_lose_its_type_names_the_cure():
    with pytest.raises(JobFailed, match="annotate what its wrapper returns"):
        App("sync://").job(through(lambda day: {day})).enqueue(DAY)
