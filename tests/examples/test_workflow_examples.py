import runpy
import sys
from datetime import UTC, datetime, timedelta

from tests.support.waiting import wait_until


def run_with_worker(example, name):
    example.copy(f"{name}.py")
    worker = example.worker(JOBKEEL_APP=name)
    script = example.start(sys.executable, f"{name}.py")
    assert script.wait(120) == 0, script.output
    return script.output.splitlines(), worker


def load(example, name):
    return runpy.run_path(str(example.folder / f"{name}.py"), run_name=name)


def test_invoices_batch(example):
    lines, _ = run_with_worker(example, "invoices_batch")
    folder = example.folder / "invoices"
    assert lines[-1].startswith("500 of 500 invoices written")
    summary = folder / "summary.txt"
    wait_until(lambda: summary.exists() and summary.read_text() == "500 invoices\n")
    assert (folder / "0500.txt").read_text() == "Customer 500 owes 4950.00 EUR\n"


def test_order_chain(example):
    lines, worker = run_with_worker(example, "order_chain")
    assert lines == [
        "Sent invoice 1 (49.90 EUR, PAY-1) to buyer@example.com",
        "Fail: the card was declined. Steps: failed, skipped, skipped",
    ]
    wait_until(lambda: "Sale 2 needs attention" in worker.output)


def test_monthly_report(example):
    lines, _ = run_with_worker(example, "monthly_report")
    assert lines == ["queued: report-7-2026-06.pdf", *["already queued: report-7-2026-06.pdf"] * 2]
    module = load(example, "monthly_report")
    with module["app"].fake() as queue:
        queue.set_time(datetime(2026, 12, 31, tzinfo=UTC))
        queue.advance(timedelta(days=2))
        queue.assert_enqueued(module["monthly_report"], times=3, where={"month": 12, "year": 2026})


def test_subscriber_mail(example):
    assert run_with_worker(example, "subscriber_mail")[0] == ["Sent 30 of 30 mails"]
    module, outage = load(example, "subscriber_mail"), example.folder / "provider-is-down"
    outage.touch()
    with module["app"].fake() as queue:
        batch = module["announce"]("During an outage")
        assert len(queue.advance(60)) <= 3 + 60 / 5 + 1  # the failures, then a trial a cooldown
        outage.unlink()
        queue.drain()
        assert batch.info().succeeded == 30
    assert len((example.folder / "sent.txt").read_text().splitlines()) == 60
