from contextlib import ExitStack
from decimal import Decimal

import pytest

from jobkeel import Fail
from jobkeel.runtime.inline import drain
from jobkeel.web import create_app
from tests.support.web import READ_TOKEN, TOKEN, Client, bearer, serving


@pytest.fixture
def serve():
    """Serve an App, and return a client that has its token."""
    with ExitStack() as stack:

        def start(app, *, server=None, **options):
            web = create_app(app, **{"token": TOKEN, "read_token": READ_TOKEN, **options})
            address = stack.enter_context(serving(web, **(server or {})))
            return stack.enter_context(Client(address, headers=bearer(TOKEN)))

        yield start


@pytest.fixture
def jobs(app):
    class Jobs:
        @app.job(name="add", http=True)
        def add(a: int, b: int = 1) -> int:
            return a + b

        @app.job(name="pay", http=True, queue="money")
        def pay(amount: Decimal) -> Decimal:
            return amount

        @app.job(name="fail", http=True)
        def fail(why: str) -> None:
            raise Fail(why)

        @app.job(name="private")
        def private() -> None:
            pass

        @staticmethod
        def run():
            drain(app, app.connection())

    return Jobs


@pytest.fixture
def api(app, jobs, serve):
    return serve(app)


@pytest.fixture
def visitor(api):
    """A client of the same server, with no token."""
    with Client(api.base_url) as client:
        yield client


@pytest.fixture
def operator(visitor):
    visitor.get("/login", params={"token": TOKEN})
    return visitor
