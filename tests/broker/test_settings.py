import subprocess
import sys

import pytest

from jobkeel import App
from jobkeel.broker import relay
from jobkeel.errors import ConfigurationError, JobkeelError
from tests.support.backends import BROKER_URL, REDIS_URL
from tests.support.broker import is_up
from tests.support.project import copy_module
from tests.support.waiting import unavailable


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:hunter2@127.0.0.1",
        "127.0.0.1:5672",
        "amqp://",
        "amqp://user:hunter2@127.0.0.1:port/",
        "amqp://user:hunter2/x@127.0.0.1/",
        "amqp://user:12/hunter2@127.0.0.1/",
        "amqp://user:hunter2@127.0.0.1/?colour=red",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, tmp_path):
    with pytest.raises(ConfigurationError, match="is not a broker URL") as caught:
        App(f"sqlite:///{tmp_path}/jobs.db", broker=url).connection()
    assert "hunter2" not in str(caught.value)


def test_a_broker_needs_an_sql_store(tmp_path):
    with pytest.raises(ConfigurationError, match="needs an SQL store"):
        App(REDIS_URL, broker=BROKER_URL).connection()
    mixed = App(f"sqlite:///{tmp_path}/a.db", connections={"fast": REDIS_URL}, broker=BROKER_URL)
    assert mixed.connection("fast").listen is not None
    assert mixed.connection().listen is None


def test_without_pika_the_lag_can_be_read_and_a_broker_names_its_extra(tmp_path):
    script = copy_module("broker/apps/without_pika", tmp_path / "script.py")
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "0.0\n"
    assert "pip install 'jobkeel[rabbitmq]'" in ran.stderr


def test_the_check_says_why_a_broker_refuses():
    if not is_up(BROKER_URL):
        unavailable("no RabbitMQ at JOBKEEL_TEST_RABBITMQ")
    relay.check(App(broker=BROKER_URL))
    address = BROKER_URL.rpartition("@")[2]
    with pytest.raises(JobkeelError, match="ACCESS_REFUSED") as caught:
        relay.check(App(broker=f"amqp://nobody:hunter2@{address}"))
    assert "hunter2" not in str(caught.value)
