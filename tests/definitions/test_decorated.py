"""A decorated function does through the queue what it does when it is called."""

import asyncio
import functools
import inspect
from contextlib import contextmanager
from decimal import Decimal

import pytest
import wrapt

from jobkeel import App, ConfigurationError, Depends, InvalidArguments, JobFailed, current


def shows_its_call(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return f"{args} {kwargs} {function(*args, **kwargs)}"

    return wrapper


def passes_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def passes_on_unseen(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return functools.partial(function, *args, **kwargs)()

    return wrapper


def runs_the_loop(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return asyncio.run(function(*args, **kwargs))

    return wrapper


def forgets_to_await(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def supplies_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(3, *args, **kwargs)

    return wrapper


def supplies_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs["price"] = Decimal(4)
        return function(*args, **kwargs)

    return wrapper


def takes_more(function):
    @functools.wraps(function)
    def wrapper(tenant, *args, loud=False, **kwargs):
        return f"{tenant} {loud} {function(*args, **kwargs)}"

    return wrapper


def takes_less(function):
    @functools.wraps(function)
    def wrapper(price):
        return function(5, price)

    return wrapper


def hides(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@contextmanager
def around():
    yield


@wrapt.decorator
def proxied(function, instance, args, kwargs):
    return f"{args} {function(*args, **kwargs)}"


def total(count: int, price: Decimal = Decimal(1), *, note: str = "") -> str:
    return f"{count * price!r} {note}"


async def atotal(count: int, price: Decimal = Decimal(1), *, name=Depends(lambda: "x")) -> str:
    await asyncio.sleep(0)
    return f"{count * price!r} {name} {current().name}"


def spread(first: int, /, second: int = 2, *rest: int, **named: int) -> str:
    return f"{first} {second} {rest} {named}"


class Till:
    def __call__(self, price: Decimal) -> str:
        return repr(price)

    @shows_its_call
    def ring(self, price: Decimal) -> str:
        return repr(price)

    def __repr__(self):
        return "till"


TWO = Decimal(2)
CALLS = [
    (shows_its_call(total), (7,), {}),
    (shows_its_call(total), (7,), {"price": TWO, "note": "n"}),
    (shows_its_call(total), (), {"count": 7, "price": TWO}),
    (shows_its_call(spread), (1,), {"second": 3, "other": 4}),
    (shows_its_call(spread), (1, 2, 3), {"first": 4}),
    (spread, (1,), {"other": 4}),
    (passes_on(atotal), (7,), {}),
    (passes_on_unseen(atotal), (7,), {}),
    (runs_the_loop(atotal), (7,), {}),
    (forgets_to_await(atotal), (7,), {}),
    (hides(total), (7,), {"note": "n"}),
    (supplies_first(total), (TWO,), {}),
    (supplies_keyword(total), (7,), {"note": "n"}),
    (takes_more(total), ("acme", 7, TWO), {"loud": True}),
    (takes_less(total), (TWO,), {}),
    (takes_more(supplies_first(total)), ("acme", TWO), {}),
    (functools.lru_cache(total), (7, TWO), {}),
    (around()(total), (7, TWO), {}),
    (proxied(total), (7,), {"price": TWO}),
    (staticmethod(total), (7, TWO), {}),
    (functools.partial(total, 7), (TWO,), {}),
    (functools.update_wrapper(functools.partial(total, 7), total), (TWO,), {}),
    (functools.partial(atotal, price=TWO), (7,), {}),
    (Till(), (TWO,), {}),
    (Till().ring, (TWO,), {}),
]


@pytest.mark.parametrize(("function", "args", "kwargs"), CALLS)
def test_a_run_agrees_with_a_direct_call(function, args, kwargs):
    job = App("sync://").job(function, name="job", tries=1)
    direct = job(*args, **kwargs)
    while inspect.iscoroutine(direct):
        direct = asyncio.run(in_context(job, direct))
    assert job.enqueue(*args, **kwargs).result() == direct


async def in_context(job, coroutine):
    """Await it as part of a job of the same name."""

    async def wait():
        return await coroutine

    return await App("sync://").job(wait, name=job.name)()


def test_a_wrapper_is_async_only_if_it_returns_the_coroutine():
    app = App("sync://")
    assert app.job(passes_on(around()(atotal)), name="returns").is_async
    assert not app.job(runs_the_loop(atotal), name="runs").is_async


def test_a_supplied_parameter_is_no_part_of_the_call():
    job = App("sync://").job(supplies_first(total))
    with pytest.raises(InvalidArguments, match="'price' must be Decimal"):
        job.enqueue([])


def test_a_generator_never_succeeds():
    def rows():
        yield 1

    app = App("sync://")
    with pytest.raises(ConfigurationError, match="generator"):
        app.job(passes_on(rows))
    with pytest.raises(JobFailed, match="never ran"):
        app.job(passes_on_unseen(rows)).enqueue()


def test_a_hook_under_a_sync_wrapper_is_awaited():
    app, heard = App("sync://"), []

    @app.on_failure
    @passes_on_unseen
    async def alert(info):
        heard.append(info.name)

    with pytest.raises(JobFailed):
        app.job(lambda: 1 / 0, name="divide", tries=1).enqueue()
    assert heard == ["divide"]


def test_what_cannot_work_is_refused_with_the_cure():
    app = App("sync://")
    with pytest.raises(ConfigurationError, match=r"functools\.wraps"):
        app.job(hides(total))
    with pytest.raises(ConfigurationError, match="name="):
        app.job(functools.partial(total, 7))
    with pytest.raises(ConfigurationError, match="bound method"):

        class Mailer:
            @app.job
            def send(self, to: str) -> None: ...

    with pytest.raises(ConfigurationError, match="Put it below"):

        @passes_on
        @app.job
        def above() -> None: ...

    assert passes_on(app.job(total))(2) == total(2)  # wrapping a job to call it is legal
