from contextlib import ExitStack

import pytest

from tests.support.callers import open_site
from tests.support.coroutines import pytest_pyfunc_call  # noqa: F401
from tests.support.project import Project


@pytest.fixture
def make_site(tmp_path):
    """Gives an application's database, and a project whose store is on `store`."""
    with ExitStack() as stack:

        def make(dialect, store):
            site = stack.enter_context(open_site(dialect, store, tmp_path))
            project = Project(tmp_path, site.store)
            stack.callback(project.close)
            return site, project

        yield make
