import pytest

from jobkeel import App


@pytest.fixture
def jobkeel_app():
    return App("sync://")
