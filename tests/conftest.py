import os
import re
import signal

import pytest

from jobkeel import App
from tests.support import pooling
from tests.support.backends import BACKENDS, chosen, open_backend
from tests.support.policy import Bench
from tests.support.project import Project

MISSING = re.compile(
    r"Skipped: (?:no (.+?) at JOBKEEL_TEST_|(.+?) is not (?:installed|on PATH)"
    r"|cannot make (a network namespace))"
)


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    """A developer's own JOBKEEL_URL must never point the tests at real data."""
    for name in list(os.environ):
        if name.startswith("JOBKEEL_") and not name.startswith("JOBKEEL_TEST_"):
            del os.environ[name]


def pytest_configure(config):
    # A shell ignores SIGINT for a background job, and the tests' processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "backends(*names): run only on these back ends")
    if pooling.IS_POOLED:
        pooling.stop_preparing_statements()


def pytest_unconfigure(config):
    """The run's last line says what was not tested for want of a server or a program."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    skipped = [each.longrepr[-1] for each in reporter.stats.get("skipped", ())] if reporter else []
    missing = [found[found.lastindex] for why in skipped if (found := MISSING.match(why))]
    if missing and not hasattr(config, "workerinput"):
        names = ", ".join(sorted(set(missing), key=str.lower))
        reporter.write_line(f"Not tested, as missing here: {names} ({len(missing):,} tests).")


def pytest_collection_modifyitems(items):
    if pooling.IS_POOLED:
        pooling.skip_what_cannot_be_pooled(items)


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("backends")
        metafunc.parametrize("backend", chosen(marker.args if marker else BACKENDS), indirect=True)


@pytest.fixture
def backend(request, tmp_path):
    """An empty, migrated store. The test runs on every back end, unless it is marked."""
    with open_backend(request.param, tmp_path) as opened:
        yield opened


@pytest.fixture
def app(backend):
    made = backend.app()
    yield made
    made.close()


@pytest.fixture
def project(backend, tmp_path):
    made = Project(tmp_path, backend)
    yield made
    made.close()


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def kit():
    """An App, and the fake queue that stands in for its store."""
    app = App("sync://")
    with app.fake() as queue:
        yield app, queue
