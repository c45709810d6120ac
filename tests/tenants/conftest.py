import pytest

from jobkeel import App


@pytest.fixture
def kit():
    """An App, and the fake queue that stands in for its store."""
    app = App("sync://")
    with app.fake() as queue:
        yield app, queue
