import pytest

from tests.support.backends import BROKER_URL
from tests.support.broker import channel_to, delete_queues, is_up
from tests.support.project import Project
from tests.support.waiting import unavailable


@pytest.fixture
def project(backend, tmp_path):
    """A project with the broker in front of the test's store."""
    if not is_up(BROKER_URL):
        unavailable("no RabbitMQ at JOBKEEL_TEST_RABBITMQ")
    backend.broker = BROKER_URL
    made = Project(tmp_path, backend, lease=30)  # a lease that lapses would cause a look
    yield made
    made.close()
    delete_queues(BROKER_URL, backend.prefix, ["mail", "reports"])


@pytest.fixture
def channel(project):
    with channel_to(BROKER_URL) as opened:
        yield opened
