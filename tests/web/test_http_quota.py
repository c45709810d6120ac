from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobkeel.policy import http_quota
from jobkeel.policy.http_quota import Window
from tests.support.backends import STORES
from tests.support.web import TOKEN, bearer

pytestmark = pytest.mark.backends("sqlite")


def test_a_key_gives_one_job_whatever_becomes_of_it(api, app):
    first = api.submit("add", key="k", args={"a": 1, "b": 2})
    again = api.submit("add", key='"k"', args={"b": 2, "a": 1})
    assert (first.status_code, again.status_code) == (201, 200)
    assert again.headers["location"] == first.headers["location"]
    assert api.submit("add", key="k", args={"a": 1, "b": 3}).status_code == 422
    assert api.submit("add", key="k", args={"a": 1, "b": 2}, delay=5).status_code == 422
    app.forget(first.json()["id"])
    late = api.submit("add", key="k", args={"a": 1, "b": 2})
    assert (late.status_code, late.json()) == (200, {"id": first.json()["id"], "state": "deleted"})
    assert app.jobs() == []


def test_each_caller_has_keys_of_its_own(app, serve):
    api = serve(app, token=f"{TOKEN},second")
    answers = [
        api.submit(headers={"Idempotency-Key": "k", **bearer(token)})
        for token in (TOKEN, "second", TOKEN)
    ]
    assert [answer.status_code for answer in answers] == [201, 201, 200]


def test_the_rate_limit_counts_down_and_lets_replays_pass(app, serve):
    api = serve(app, rate_limit=2)
    left = [api.submit(key=key).headers["ratelimit-remaining"] for key in ("a", "a", "b")]
    refused = api.submit()
    assert left == ["1", "1", "0"]
    assert (refused.status_code, refused.headers["x-ratelimit-limit"]) == (429, "2")
    assert 0 < int(refused.headers["retry-after"]) <= 60
    assert api.upload(b"a\n1\n").status_code == 429
    assert api.submit(key="a").status_code == 200
    assert api.get("/api/v1/jobs").status_code == 200


@pytest.mark.parametrize(("trusted", "second"), [((), 429), (("127.0.0.1/32",), 201)])
def test_a_forwarded_address_counts_only_from_a_trusted_proxy(app, serve, trusted, second):
    api = serve(app, rate_limit=1, server={"trusted_proxies": trusted})
    addresses = ("192.0.2.1", "192.0.2.2", "192.0.2.3, 192.0.2.1")
    statuses = [api.submit(headers={"X-Forwarded-For": each}).status_code for each in addresses]
    assert statuses == [201, second, 429]


def test_no_minute_holds_more_than_the_limit():
    window, admitted = Window(), []
    for tick in range(2000):
        now = 1000 + tick * 0.13
        if window.allowance(60, now).remaining:
            window.count(now)
            admitted.append(now)
    assert all(late - early >= 60 for early, late in zip(admitted, admitted[60:], strict=False))
    assert len(admitted) >= 4 * 60


def test_only_unfinished_submissions_count_toward_the_bound(app, jobs, serve):
    api = serve(app, max_pending=2)
    jobs.add.enqueue(1)
    first, second, refused = (api.submit(key=key) for key in "abc")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    assert api.submit(key="a").status_code == 200
    app.cancel(first.json()["id"])
    assert [api.submit(key=key).status_code for key in "cd"] == [201, 503]
    app.forget(second.json()["id"])
    assert [api.submit().status_code for _ in range(2)] == [201, 503]


def test_finished_jobs_do_not_pile_up_in_the_bound(app, jobs, serve, monkeypatch):
    monkeypatch.setattr(http_quota, "PAGE", 5)
    api = serve(app, rate_limit=1000)
    for _ in range(12):
        assert {api.submit().status_code for _ in range(10)} == {201}
        jobs.run()
    assert (
        len(app.connection().unit_of_work().cell(http_quota.PENDING, http_quota.Pending).ids) <= 15
    )


@pytest.mark.backends(*STORES)
def test_limits_and_keys_are_exact_across_replicas(backend, app, serve):
    apps = [backend.app() for _ in range(2)]
    replicas = [serve(each, max_pending=8, rate_limit=12) for each in apps]

    def race(key=None):
        with ThreadPoolExecutor(8) as pool:
            return Counter(
                pool.map(lambda n: replicas[n % 2].submit(key=key).status_code, range(16))
            )

    assert race("same") == {201: 1, 200: 15}
    assert race() == {201: 7, 503: 9}
    assert app.cancel_all() == 8
    assert race() == {201: 4, 429: 12}
    assert app.counts()["ready"] == 4
    for each in apps:
        each.close()
