import pytest

from jobkeel import App, Fail, Release, Skip


def nested(*errors):
    return ExceptionGroup("outer", [ExceptionGroup("inner", [error]) for error in errors])


def first_run_raises(group, **options):
    app, pending = App("sync://"), [group]

    @app.job(backoff=0, **options)
    def charge() -> None:
        if pending:
            raise pending.pop()

    with app.fake() as queue:
        handle = charge.enqueue()
        queue.drain()
        return handle.info()


@pytest.mark.parametrize(
    ("errors", "outcomes", "line"),
    [
        ([Fail("no")], ["failed"], "Fail: no"),
        ([ValueError("a"), PermissionError("b")], ["failed"], "PermissionError: b (and 1 more)"),
        ([Release(), Skip("s"), Fail("no")], ["failed"], "Fail: no (and 2 more)"),
        ([Release(), ValueError("a")], ["failed", "succeeded"], "ValueError: a (and 1 more)"),
        ([Skip("s"), ValueError("a")], ["failed", "succeeded"], "ValueError: a (and 1 more)"),
        ([Skip("s"), Release()], ["released", "succeeded"], None),
        ([Skip("paid")], ["skipped"], "Skip: paid"),
    ],
)
def test_a_group_ends_as_its_weightiest_exception_says(errors, outcomes, line):
    info = first_run_raises(nested(*errors), fail_on=PermissionError)
    assert [run.outcome for run in info.attempts] == outcomes
    assert info.attempts[0].error == line


def test_fail_on_can_name_the_group_itself():
    info = first_run_raises(nested(KeyError(1), ValueError("a")), fail_on=ExceptionGroup)
    assert info.state == "failed"
    assert "ValueError: a" in info.error.traceback
