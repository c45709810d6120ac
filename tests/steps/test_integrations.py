"""Steps with models and traces."""

import pytest

from tests.django.conftest import shop  # noqa: F401
from tests.support.waiting import wait_until
from tests.telemetry.test_traces import ancestors, runs_of

pytestmark = pytest.mark.backends("sqlite")


def test_a_step_knows_an_sqlalchemy_model_by_its_key(project):
    jobs = project.load("steps/apps/sales")
    jobs.Base.metadata.create_all(jobs.engine)
    with jobs.Session() as session:
        session.add(sale := jobs.Sale(note="a"))
        session.commit()
        handle = jobs.settle.enqueue(sale)
    jobs.engine.dispose()
    project.worker()
    assert handle.result(30) == ["a!", "a!"]


def test_a_step_knows_a_django_model_by_its_key(shop):  # noqa: F811
    shop.script("steps")


def test_each_step_is_one_span_in_the_jobs_trace(project):
    app = project.load("steps/apps/traced").app
    assert project.call("start").wait(60) == 0
    worker = project.worker()
    wait_until(lambda: app.counts()["succeeded"] == 2)
    worker.terminate()
    worker.wait(30)
    spans = project.marks("span")
    steps = sorted((s for s in spans if s["name"].startswith("step ")), key=lambda s: s["name"])
    assert [step["name"] for step in steps] == ["step first", "step second"]
    assert next(ancestors(spans, steps[0])) in runs_of(spans, "parent")
    assert next(ancestors(spans, steps[1])) in runs_of(spans, "child")
    assert len({span["context"]["trace_id"] for span in spans}) == 1
    assert {span["status"]["status_code"] for span in spans} == {"UNSET"}
    outcomes = [run["attributes"].get("jobkeel.job.outcome") for run in runs_of(spans, "parent")]
    assert outcomes == ["suspended", None]
