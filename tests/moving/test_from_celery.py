"""docs/from-celery.md, against the real Celery."""

import re
import sys
from collections import Counter

import pytest

from jobkeel import JobFailed
from tests.support.project import ROOT, copy_module
from tests.support.servers import PrivateRedis
from tests.support.waiting import wait_until

pytestmark = pytest.mark.backends("sqlite")
# Where Celery has an error of its own, and jobkeel's word for the same outcome
SAME_ERRORS = {"TaskRevokedError": "Expired", "ChordError": "ZeroDivisionError"}


@pytest.fixture
def broker(project):
    with PrivateRedis() as redis:
        project.environment["CELERY_BROKER_URL"] = redis.url
        copy_module("moving/apps/celery_shop", project.folder / "celery_shop.py")
        yield redis


def celery_worker(project, module):
    alone = ["--pool=solo", "--without-mingle", "--without-gossip", "--loglevel=INFO"]
    return project.start(sys.executable, "-m", "celery", "-A", module, "worker", *alone)


def produce(project, function):
    return project.start(sys.executable, "-c", f"import celery_shop; celery_shop.{function}()")


def outcome_of(handle):
    try:
        return handle.result(60)
    except JobFailed as failed:
        return failed.info.error.type


def test_a_project_ported_by_the_guide_has_the_same_outcomes(project, broker):
    ported = project.load("moving/apps/ported_shop")
    celery_worker(project, "celery_shop")
    producer = produce(project, "outcomes")
    project.worker()
    outcomes = {case: outcome_of(handle) for case, handle in ported.start().items()}
    assert producer.wait(120) == 0

    in_celery = {each["case"]: each["value"] for each in project.marks("outcome")}
    assert outcomes == {case: SAME_ERRORS.get(str(v), v) for case, v in in_celery.items()}
    assert outcomes["chord"] == [0.25, 1, 0.5]
    runs = Counter(each["case"] for each in project.marks("jobkeel"))
    assert runs == Counter(each["case"] for each in project.marks("celery"))
    assert (runs["gives up"], runs["listed"], runs["unlisted"]) == (4, 3, 1)


def test_the_guides_bridge_hands_over_each_countdown_task_once(project, broker):
    project.module_name = "shop_jobs"
    project.environment["JOBKEEL_APP"] = "shop_jobs:app"
    ported = project.load("moving/apps/ported_shop")
    guide = (ROOT / "docs" / "from-celery.md").read_text()
    [source] = re.findall(r"```python file=bridge.py\n(.*?)```", guide, re.DOTALL)
    (project.folder / "bridge.py").write_text(source)
    produce(project, "leave_receipts")
    bridge = celery_worker(project, "bridge")
    project.worker()
    wait_until(lambda: bridge.output.count("succeeded in") == 3, 90, "three forwarded tasks")
    for task_id in ("task-7", "task-8"):
        ported.app.handle(task_id).result(60)
    sent = sorted((each["order"], each["copy"]) for each in project.marks("receipt"))
    assert sent == [(7, True), (8, False)]
