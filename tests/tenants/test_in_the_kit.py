"""Fairness, quotas and bulk jobs, on the test kit's clock."""

from collections import Counter
from contextvars import ContextVar
from datetime import date

import pytest

from jobkeel import (
    Breaker,
    Concurrency,
    ConfigurationError,
    InvalidArguments,
    Rate,
    Release,
    current,
)


@pytest.fixture
def fair_work(kit):
    """A fair job, and the tenant of each of its runs."""
    app, ran = kit[0], []

    @app.job(fair="{tenant}")
    def work(tenant: str) -> None:
        ran.append(tenant)

    return work, ran


def test_tenants_take_turns_by_weight_and_priority_comes_first(kit, fair_work):
    app, queue = kit
    work, ran = fair_work

    app.enqueue_many([work.bind("big")] * 60)
    app.enqueue_many([work.bind("gold")] * 30, fair_weight=3)
    app.enqueue_many([work.bind("small")] * 10)
    work.bind("urgent").enqueue(priority=1)
    queue.drain()
    counts = Counter(ran[1:26])
    assert ran[0] == "urgent" and ran[-20:] == ["big"] * 20
    assert abs(counts["gold"] - 15) <= 1 and abs(counts["small"] - 5) <= 1


@pytest.mark.parametrize("parents_key", ["{tenant}", None])
@pytest.mark.parametrize(("own_weight", "share"), [(None, 30), (1, 20)])
def test_child_jobs_have_their_parents_weight_unless_they_are_given_one(
    kit, fair_work, parents_key, own_weight, share
):
    app, queue = kit
    work, ran = fair_work

    @app.job(fair=parents_key)
    def fan_out(tenant: str) -> None:
        current().gather([work.bind(tenant).with_options(fair_weight=own_weight)] * 40)

    fan_out.bind("gold").enqueue(fair_weight=3)
    fan_out.enqueue("plain")
    queue.drain()
    assert abs(ran[:40].count("gold") - share) <= 2 and len(ran) == 80


@pytest.mark.parametrize("way", ["batch.add", "chain.append", "add_to_batch"])
@pytest.mark.parametrize(("own_weight", "share"), [(None, 30), (1, 20)])
def test_later_additions_have_their_workflows_weight_unless_they_are_given_one(
    kit, fair_work, way, own_weight, share
):
    app, queue = kit
    work, ran = fair_work

    def calls(tenant):
        return [work.bind(tenant).with_options(fair_weight=own_weight)] * 40

    @app.job
    def grow(tenant: str) -> None:
        if way == "batch.add":
            current().batch.add(calls(tenant))
        elif way == "chain.append":
            current().chain.append(app.batch(calls(tenant)))

    for tenant, weight in (("gold", 3), ("plain", None)):
        batch = app.batch([grow.bind(tenant)]).enqueue(fair_weight=weight)
        if way == "add_to_batch":
            app.add_to_batch(batch.id, calls(tenant))
    queue.drain()
    assert abs(ran[:40].count("gold") - share) <= 2 and len(ran) == 80


@pytest.mark.parametrize("limit", [Rate("api", 1, per=10), Rate("api", 5, per=10, cost="n")])
def test_tenants_take_turns_at_a_shared_limit_too(kit, limit):
    app, queue = kit
    ran = []

    @app.job(fair="{tenant}", limits=[limit])
    def work(tenant: str, n: int = 5) -> None:
        ran.append(tenant)

    app.enqueue_many([work.bind("big")] * 20)
    queue.advance(1)
    app.enqueue_many([work.bind("small")] * 2)
    queue.drain()
    assert ran[:6].count("small") == 2 and len(ran) == 22


def test_a_rate_counts_costs_and_a_cheap_job_does_not_overtake(kit):
    app, queue = kit
    began, starts = queue.now, []

    @app.job(limits=[Rate("tokens", 100, per=60, cost=len)])
    def ask(prompt: str) -> None:
        starts.append((len(prompt), round((queue.now - began).total_seconds() / 60)))

    app.enqueue_many(ask.bind("x" * n) for n in (60, 30, 90, 5, 100))
    with pytest.raises(InvalidArguments, match="costs 101, so it can never fit"):
        ask.enqueue("x" * 101)
    queue.advance()
    [info] = app.limits()
    assert (info.key, info.limit, info.used, info.waiting) == ("tokens", 100, 90, 3)
    queue.drain()
    assert starts == [(60, 0), (30, 0), (90, 1), (5, 1), (100, 2)]


@pytest.mark.parametrize("limit", [Concurrency, lambda key: Rate(key, 50), Breaker])
def test_one_retry_after_holds_back_all_of_a_keys_jobs(kit, limit):
    app, queue = kit
    sent = []

    @app.job(limits=[limit("webhook:{tenant}")])
    def send(tenant: int) -> None:
        sent.append(tenant)
        if sent == [7]:
            app.pause(limit="webhook:7", duration=120)
            app.pause(limit="webhook:7", duration=5)
            raise Release

    app.pause(limit="webhook:9")
    app.enqueue_many(map(send.bind, [7, 7, 8, 9]))
    queue.advance(119)
    assert sent == [7, 8]
    assert {info.key for info in app.limits() if info.paused} == {"webhook:7", "webhook:9"}
    queue.drain()
    assert sent == [7, 8, 7, 7]
    app.resume(limit="webhook:9")
    queue.drain()
    assert sent[4:] == [9]


def test_a_limit_can_be_changed_with_no_deploy(bench):
    job = bench.job(limits=[Concurrency("one")])
    bench.app.set_limit("one", 3)
    assert [(info.kind, info.override) for info in bench.app.limits()] == [(None, 3)]
    handles = bench.app.enqueue_many(map(job.bind, range(6)))
    assert handles[1].info().state == "ready"
    assert bench.run() == [0, 1, 2]
    bench.app.set_limit("one", 0)
    assert bench.run() == []
    bench.app.set_limit("one", None)
    assert [bench.run() for _ in range(3)] == [[3], [4], [5]]


def test_a_queues_pause_can_be_timed(bench):
    app = bench.app
    app.pause("mail", duration=60), app.pause("other"), app.pause("other", duration=1)
    app.pause(duration=30)
    bench.wait(30)
    assert (app.paused().all_paused, app.paused().paused) == (False, {"mail", "other"})
    bench.wait(30)
    assert app.paused().paused == {"other"}


def test_one_bad_item_fails_alone_and_the_others_spend_nothing(kit):
    app, queue = kit
    sizes = []

    @app.bulk(size=8, tries=2)
    def parse(days: list[int]) -> list[date | ValueError]:
        sizes.append(len(days))
        return [ValueError("unlucky") if n == 13 else date(2030, 1, n) for n in days]

    handles = {n: parse.enqueue(n) for n in [*range(1, 8), 40, 12, 13]}
    with pytest.raises(InvalidArguments):
        parse.enqueue([1])
    queue.drain()
    failed = {n: handles.pop(n).info() for n in (40, 13)}
    assert [(info.state, len(info.attempts)) for info in failed.values()] == [("failed", 2)] * 2
    assert all(h.result().day == n and len(h.info().attempts) == 1 for n, h in handles.items())
    assert sizes[0] == 8 and len(sizes) <= 10 and parse([1]) == [date(2030, 1, 1)]


def test_a_bulk_call_has_one_context(kit):
    app, queue = kit
    app.carry(tenant := ContextVar("tenant"))
    calls = []

    @app.bulk()
    async def index(ids: list[int]) -> None:
        calls.append((tenant.get(), ids))

    for n in range(6):
        tenant.set(n % 2)
        index.enqueue(n)
    queue.drain()
    assert calls == [(0, [0, 2, 4]), (1, [1, 3, 5])]
    with pytest.raises(ConfigurationError, match="takes one list"):
        app.bulk(name="two")(lambda a, b: None)


@pytest.mark.parametrize(
    ("rate", "minutes"),
    [
        (Rate("api", 2, per=60), [(4, 0), (4, 0), (4, 1), (2, 1)]),
        (Rate("api", 60, per=60, cost=len), [(4, 0), (2, 0), (4, 1), (2, 1), (2, 2)]),
    ],
)
def test_a_rate_counts_a_bulk_call_or_the_sum_of_its_costs(kit, rate, minutes):
    app, queue = kit
    began, calls = queue.now, []

    @app.bulk(size=4, limits=[rate])
    def embed(texts: list[str]) -> list[int]:
        calls.append((len(texts), round((queue.now - began).total_seconds() / 60)))
        return [len(text) for text in texts]

    app.enqueue_many([embed.bind("x" * 10)] * 14)
    queue.drain()
    assert calls == minutes
