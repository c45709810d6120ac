import pytest

from tests.support.commands import Commands


@pytest.fixture
def shop(project):
    return project.load("cli/apps/shop")


@pytest.fixture
def run(project):
    return Commands(project)
