"""A value of a type that only a newer release allows waits for that release."""

from dataclasses import make_dataclass
from datetime import date, datetime

import pydantic
import pytest

from jobkeel import InvalidArguments
from jobkeel.model.signature import UnknownFields
from tests.model.kinds import Box, Email, Wrapped
from tests.model.test_unknown_fields import NEW, OLD, model, signature
from tests.support.waiting import wait_until


def test_a_widened_annotation():
    loose = model({"order": int | None})
    dated = make_dataclass("Refund", [("at", datetime | None)])
    for old, new, value in [
        (int, int | None, None),
        (int, int | str, "A-7"),
        (int, float, 1.5),
        (date, date | str, "soon"),
        (int | None, int | list[int] | None, [1]),
        (list[int], list[int | None], [1, None]),
        (Email, Email | None, None),
        (Box[int], Box[int | str], Box("A-7")),
        (Wrapped[int], Wrapped[int | str], Wrapped[int | str](item="A-7")),
        (model(OLD), loose, loose(order=None)),
        (make_dataclass("Refund", [("at", datetime)]), dated, dated(None)),
    ]:
        data = signature(new).encode({"value": value}, 1000)
        with pytest.raises(UnknownFields) as caught:
            signature(old).decode(data)
        assert "A-7" not in str(caught.value)
        assert not signature(old).accepts(caught.value.paths)
        assert signature(new).accepts(caught.value.paths)
        assert signature(new).unknown_in_result(result := data[len(b'{"value":') : -1]) == []
        assert signature(old).unknown_in_result(result)


def test_what_no_newer_worker_would_read_fails():
    for annotation in (
        model(NEW),
        make_dataclass("Refund", NEW.items()),
        make_dataclass("Refund", [("order", int), ("at", datetime)]),
        model({"order": pydantic.NegativeInt}),
    ):
        with pytest.raises(InvalidArguments, match="do not fit"):
            signature(annotation).decode(b'{"value":{"order":1}}')


@pytest.mark.backends("sqlite")
def test_an_old_worker_leaves_newer_results_and_arguments(project):
    jobs = project.load("model/apps/two_releases")
    app, plan = jobs.app, jobs.plan.bind()
    handles = [
        app.chain(plan, jobs.refund.bind()).enqueue(),
        app.chain(app.batch([plan], then=jobs.refund_all.bind())).enqueue(),
        jobs.ship.enqueue("A-7"),
    ]
    project.worker("--queue", "new")
    old = project.worker("--queue", "default", OLD="1")
    wait_until(lambda: old.output.count("Leaving") == 3)
    old.terminate()
    old.wait(30)
    assert not any(job.attempts for job in app.jobs(queue="default"))
    project.worker()
    whole = "Plan(cents=500, dry_run=True)"
    assert [each.result(timeout=30) for each in handles] == [whole, f"[{whole}]", "'A-7'"]
