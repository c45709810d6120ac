import pytest

from tests.support import staging

pytestmark = pytest.mark.backends("sqlite")


@pytest.fixture
def mixed(shop):
    """A job in each state, with the state as its id, and one more failed job in another queue."""
    app, add = shop.app, shop.add.bind(1)
    staging.fail(app, shop.mail.bind().enqueue(id="failed-mail"))
    staging.fail(app, add.enqueue(id="failed"))
    staging.succeed(app, add.enqueue(id="succeeded"))
    add.enqueue(id="cancelled").cancel()
    staging.start(app, add.enqueue(id="running"))
    add.enqueue(id="ready")
    add.enqueue(id="scheduled", delay=3600)
    return app


def states(app):
    return {job.id: job.state for job in app.jobs()}


@pytest.mark.parametrize(
    ("words", "revived"),
    [
        (["all"], {"failed", "failed-mail"}),
        (["all", "--queue", "mail"], {"failed-mail"}),
        (["--name", "shop.add"], {"failed"}),
        (["--newer-than", "1h", "--state", "cancelled"], {"cancelled"}),
        (["all", "--older-than", "1h"], set()),
        (["failed-m", "canc"], {"failed-mail", "cancelled"}),
    ],
)
def test_retry(mixed, run, words, revived):
    before = states(mixed)
    run("retry", *words)
    assert states(mixed) == before | dict.fromkeys(revived, "ready")


def test_a_mistyped_id_changes_nothing_and_a_wrong_state_spares_the_rest(mixed, run):
    run("retry", "failed", "nonsense", code=1)
    assert states(mixed)["failed"] == "failed"
    assert "Only a failed" in run("retry", "succeeded", "failed", code=1).stderr
    assert states(mixed)["failed"] == "ready"


@pytest.mark.parametrize("command", ["retry", "cancel", "forget"])
@pytest.mark.parametrize("words", [[], ["failed", "--queue", "mail"], ["all", "failed"]])
def test_an_unclear_choice_is_wrong_usage(shop, run, command, words):
    run(command, *words, code=2)


def test_an_empty_filter_matches_nothing_rather_than_all(mixed, run):
    before = states(mixed)
    run("flush", "--queue", "", "--yes")
    assert states(mixed) == before


def test_retry_and_cancel_a_batch(shop, run):
    batch = shop.app.batch([shop.add.bind(n) for n in range(3)]).enqueue()
    staging.fail(shop.app, batch.jobs()[0])
    outsider = staging.fail(shop.app, shop.mail.enqueue())
    assert "1 job" in run("retry", "--batch", batch.id).stdout
    assert (batch.info().pending, outsider.info().state) == (3, "failed")
    run("cancel", "--batch", batch.id)
    assert batch.info().was_cancelled and batch.info().cancelled == 3
    assert "no batch" in run("retry", "--batch", "nonsense", code=1).stderr


def test_cancel(mixed, run):
    run("cancel", "sched")
    assert states(mixed)["scheduled"] == "cancelled"
    run("cancel", "succeeded", code=1)
    assert "2 jobs" in run("cancel", "all").stdout
    assert mixed.get("running").record.cancelling


@pytest.mark.parametrize(
    ("words", "deleted"),
    [
        (["forget", "succ", "ready"], {"succeeded", "ready"}),
        (["forget", "--queue", "default"], {"failed"}),
        (["flush"], {"failed", "failed-mail"}),
        (["flush", "--name", "shop.mail"], {"failed-mail"}),
        (["clear"], {"ready", "scheduled"}),
        (["clear", "--state", "scheduled", "--older-than", "0"], {"scheduled"}),
        (["prune", "--older-than", "0"], {"succeeded", "cancelled"}),
        (["prune", "--older-than", "0", "--state", "failed", "--queue", "mail"], {"failed-mail"}),
    ],
)
def test_deleting_asks_first(mixed, run, words, deleted):
    before = states(mixed).keys()
    for answer in ("n\n", "\n", ""):
        refused = run(*words, input=answer, code=1)
        assert f"Delete {len(deleted)} " in refused.stderr and "--yes" in refused.stderr
    assert states(mixed).keys() == before
    run(*words, input="y\n")
    assert before - states(mixed).keys() == deleted


def test_prune_spares_the_last_day_by_default_and_forget_spares_a_running_job(mixed, run):
    before = states(mixed)
    run("prune", "--yes")
    assert "Cancel it first" in run("forget", "running", "--yes", code=1).stderr
    assert states(mixed) == before


def test_clear_frees_keys_and_ends_batches(shop, run):
    shop.report.enqueue()
    batch = shop.app.batch([shop.add.bind(1)]).enqueue()
    run("clear", "--yes")
    assert not shop.report.enqueue().duplicate
    assert batch.info().finished
