import pytest

pytestmark = pytest.mark.backends("sqlite")


def test_a_limit_is_changed_paused_and_listed(shop, run):
    assert "No limit is in use" in run("limits").stdout
    assert "20 (changed)" in run("limits", "hook:7", "--set", 20).stdout
    assert "the limit 'hook:8' until 2" in run("pause", "--limit", "hook:8", "--for", "1h").stdout
    found = [(each["key"], each["limit"], each["paused"]) for each in run.json("limits")]
    assert found == [("hook:7", 20, False), ("hook:8", None, True)]
    assert "1 of 2" in run("limits", "--limit", 1).stderr
    run("resume", "--limit", "hook:8")
    run("limits", "hook:7", "--reset")
    assert shop.app.limits() == []
    assert "need a KEY" in run("limits", "--set", 1, code=2).stderr
    assert "not both" in run("pause", "mail", "--limit", "hook:7", code=1).stderr
    run("pause", "--limit", "", code=1)
    assert run.json("status")["queues"] == [] and not shop.app.paused().all_paused


def test_a_timed_pause_shows_its_end(shop, run):
    assert "Paused mail until 2" in run("pause", "mail", "--for", "10m").stdout
    assert "mail (paused until 2" in run("status").stdout
    assert list(run.json("status")["paused_until"]) == ["mail"]
    run("pause", "mail")
    assert run("pause", "mail", "--for", "10m").stdout == "Paused mail.\n"


def test_an_enqueue_takes_a_fair_weight(shop, run):
    shop.app.job(lambda tenant: None, name="answer", fair="{tenant}")
    id = run.json("enqueue", "answer", 7, "--fair-weight", 3)["id"]
    assert shop.app.get(id).record.fair.weight == 3
    assert "from 0.001" in run("enqueue", "answer", 7, "--fair-weight", 0, code=1).stderr
