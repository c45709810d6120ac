"""Fairness, quotas and bulk jobs, on every store."""

from tests.support.waiting import wait_until


def test_turns_costs_pauses_and_bulk_calls(project):
    jobs = project.load("tenants/apps/service")
    app = jobs.app
    app.enqueue_many([jobs.work.bind("big")] * 300)
    app.enqueue_many([jobs.work.bind("gold")] * 60, fair_weight=2)
    app.enqueue_many(jobs.work.bind(f"small {n}") for n in range(40))
    app.pause(limit="tokens")
    asked = app.enqueue_many(map(jobs.ask.bind, [6, 4, 7, 3, 10, 1]))
    items = {n: jobs.double.enqueue(n) for n in [*range(7), -1, 7, 8, -2]}
    project.worker("--queue", "default"), project.worker("--queue", "quotas,bulk", "--threads", "2")

    order = [mark["tenant"] for mark in project.wait_for_marks("work", 130)][:130]
    assert sum(tenant.startswith("small") for tenant in order[:50]) == 40
    assert 27 <= order.count("big") <= 33

    assert project.wait_for_state(items.pop(-1), "failed").error == "ValueError: negative"
    assert all(item.result(60) == 2 * n for n, item in items.items())
    assert {len(item.info().attempts) for item in items.values()} == {1}
    assert project.marks("double")[0]["numbers"] in ([*range(7), -1], [7, 8, -2])

    wait_until(lambda: [each.waiting for each in app.limits() if each.paused] == [6])
    assert not project.marks("ask")
    app.resume(limit="tokens")
    asked[-1].result(30)
    starts = project.wait_for_marks("ask", 6)
    for first in starts:
        assert sum(m["cost"] for m in starts if 0 <= m["time"] - first["time"] < 0.25) <= 10
