import pytest

from jobkeel import App
from tests.support.policy import Bench


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def jobkeel_app():
    return App("sync://")
