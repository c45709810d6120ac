import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest
from cryptography.fernet import Fernet

from tests.support import staging
from tests.support.backends import STORES

pytestmark = pytest.mark.backends("sqlite")
HOSTILE = "[red]x[/] \x1b[2J\x1b]0;title\x07 \x9b31m :smile:"


def ids(listing):
    return [job["id"] for job in listing]


def test_enqueue_reads_each_value_by_its_annotation(shop, run):
    words = ["007", "price=1.10", "day=2026-01-31", "lines=[1,2]", 'note={"a": 1}']
    job_id = run("enqueue", "bill", *words).stdout.strip()
    arguments = shop.app.get(job_id).args
    assert arguments == {
        "code": "007",
        "price": Decimal("1.10"),
        "day": date(2026, 1, 31),
        "lines": [1, 2],
        "note": {"a": 1},
    }
    assert str(arguments["price"]) == "1.10"


@pytest.mark.parametrize("words", [["prices=[{}]"], ["--args", '{{"prices": [{}]}}']])
def test_enqueue_keeps_every_digit_of_a_decimal(shop, run, words):
    @shop.app.job(name="total")
    def total(prices: list[Decimal]): ...

    digits = "12345678901234567890.123456789010"
    job_id = run("enqueue", "total", *(word.format(digits) for word in words)).stdout.strip()
    assert list(map(str, shop.app.get(job_id).args["prices"])) == [digits]


def test_enqueue_takes_options_and_repeats_safely(shop, run):
    flags = ["--queue", "q", "--priority", "5", "--delay", "1h", "--tag", "t", "--id", "one"]
    command = ["enqueue", "shop.add", "--args", '{"a": 2}', *flags]
    assert run.json(*command) == {"id": "one", "duplicate": False}
    assert run.json(*command) == {"id": "one", "duplicate": True}
    (job,) = shop.app.jobs()
    assert (job.queue, job.priority, job.state, job.tags) == ("q", 5, "scheduled", ["t"])


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["ad"], 1, "shop.add"),
        (["add"], 1, "missing"),
        (["add", "a=June"], 1, "int"),
        (["add", "1", "c=2"], 1, "unknown argument 'c'"),
        (["add", "1", "a=2"], 1, "twice"),
        (["add", "1", "2", "3"], 1, "too many"),
        (["add", "--args", "[1]"], 2, "JSON object"),
        (["add", "1", "--at", "2030-01-01"], 2, "time zone"),
        (["add", "1", "--at", "9999-12-31T23:59:59.999999Z"], 1, "within 1,000 years"),
        (["add", "1", "--at", "0001-01-01T00:00+05:00"], 1, "within 1,000 years"),
        (["add", "a=1e999"], 1, "cannot be read"),
        (["mail", "to=\udcff"], 1, "cannot be read"),
        (["add", "1", "--connection", "nowhere"], 1, "no connection"),
    ],
)
def test_a_wrong_enqueue_stores_nothing(shop, run, words, code, message):
    assert message in run("enqueue", *words, code=code).stderr
    assert shop.app.jobs() == []


def test_enqueue_can_wait_for_the_result(shop, run, project):
    assert "worker" in run("enqueue", "add", "1", "--wait", "--timeout", "0", code=1).stderr
    project.worker()
    assert run("enqueue", "add", "40", "2", "--wait").stdout == "42\n"


@pytest.mark.backends(*STORES)
def test_listings_filter(shop, run):
    broken = staging.fail(shop.app, shop.add.enqueue(1))
    tagged = shop.mail.bind().enqueue(tags=["news"])
    batch = shop.app.batch([shop.add.bind(2)]).enqueue()
    member = batch.jobs()[0]
    assert ids(run.json("jobs")) == [member.id, tagged.id, broken.id]
    assert ids(run.json("jobs", "--queue", "mail")) == [tagged.id]
    assert ids(run.json("jobs", "--tag", "news")) == [tagged.id]
    assert ids(run.json("jobs", "--batch", batch.id[:-1])) == [member.id]
    assert ids(run.json("jobs", "--name", "shop.add", "--state", "ready")) == [member.id]
    assert ids(run.json("failed")) == [broken.id]
    assert run.json("failed", "--older-than", "1h") == []
    assert "ValueError: boom" in run("failed").stdout
    cut = run("jobs", "--limit", "2", "--json")
    assert len(json.loads(cut.stdout)) == 2
    assert "--limit 0" in cut.stderr


@pytest.mark.backends(*STORES)
def test_an_id_may_be_shortened_while_it_stays_unique(shop, run):
    for job_id in ("ab", "abc1", "abd%"):
        shop.add.bind(1).enqueue(id=job_id)
    assert run.json("show", "ab")["id"] == "ab"
    assert run.json("show", "abc")["id"] == "abc1"
    assert "abc1, abd%" in run("show", "a", code=1).stderr
    for unknown in ("x", "", "a%", "AB", "\x1b[2J"):
        assert "There is no job" in run("show", unknown, code=1).stderr


def test_show_has_every_run(shop, run):
    handle = staging.fail(shop.app, shop.add.enqueue(1), "first")
    shop.app.retry(handle.id)
    staging.succeed(shop.app, handle, b"2")
    text = run("show", handle.id).stdout
    for part in ('{"a": 1}', "Run 1: failed", "ValueError: first", "Run 2: succeeded"):
        assert part in text


def in_terminal(project, *arguments):
    """What a command writes to a terminal of 80 columns."""
    reading, writing = pty.openpty()
    environment = {**os.environ, **project.environment, "COLUMNS": "80", "TERM": "xterm"}
    command = [sys.executable, "-m", "jobkeel", *arguments]
    with subprocess.Popen(command, cwd=project.folder, env=environment, stdout=writing):
        os.close(writing)
        data = b""
        with suppress(OSError):
            while chunk := os.read(reading, 65536):
                data += chunk
    os.close(reading)
    return data.decode()


def test_users_text_stays_text_and_ids_stay_whole(shop, run, project):
    call = shop.mail.bind(HOSTILE)
    handle = staging.fail(shop.app, call.enqueue(queue="[bold]" + "q" * 90), HOSTILE)
    in_pipe = [run(*words).stdout for words in (["failed"], ["jobs", "--json"])]
    on_screen = [in_terminal(project, *words) for words in (["show", handle.id], ["jobs"])]
    for text in in_pipe + on_screen:
        assert handle.id in text
        assert not any(code in text for code in ("\x1b[2J", "\x1b]", "\x07", "\x9b"))
    assert "[red]x[/]" in in_pipe[0] and ":smile:" in in_pipe[0] and "[red]x[/]" in on_screen[0]
    assert "[bold]" in on_screen[1]
    assert json.loads(in_pipe[1])[0]["args"] == {"to": HOSTILE}
    assert "[bold]" + "q" * 90 in run("status").stdout


def test_an_encrypted_job_stays_hidden_even_with_its_key_at_hand(project, run, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    project.load("cli/apps/card")
    project.worker()
    outputs = [
        run("enqueue", "card", "no-4242", "false", "--wait", "--id", "good"),
        run("enqueue", "card", "no-4242", "true", "--wait", "--id", "bad", code=1),
    ]
    for words in (["jobs"], ["failed"], ["show", "good"], ["show", "bad"]):
        outputs += [run(*words), run(*words, "--json")]
    assert not any("no-4242" in result.output for result in outputs)
    assert "<encrypted>" in run("show", "good").stdout
    assert project.app.get("good").result == "no-4242"


def test_a_name_without_its_module_gets_a_note(shop, run):
    run("enqueue", "add", 1)
    listing = run("jobs", "--name", "add", "--json")
    assert json.loads(listing.stdout) == []
    assert "shop.add" in listing.stderr
    assert run("jobs", "--name", "shop.add").stderr == ""


@pytest.mark.parametrize("command", ["show", "retry", "cancel"])
def test_a_batch_is_not_taken_for_a_pruned_job(shop, run, command):
    batch = shop.app.batch([shop.app.registry["shop.add"].bind(1)]).enqueue(id="nightly")
    assert f"jobkeel batches {batch.id}" in run(command, batch.id, code=1).stderr
