import pytest

from jobkeel.errors import ConfigurationError
from jobkeel.web import access, create_app
from tests.support.web import READ_TOKEN, TOKEN, Client, bearer

pytestmark = pytest.mark.backends("sqlite")
PAGES = [
    "/",
    "/jobs",
    "/jobs/x",
    "/failed",
    "/batches",
    "/queues",
    "/workers",
    "/schedules",
    "/csv",
]


def operations(client):
    for path, methods in client.get("/api/v1/openapi.json").json()["paths"].items():
        for method in methods:
            yield method.upper(), path.format(id="x", name="x", key="x")


def test_there_is_no_dashboard_without_a_token_or_a_check(app):
    for token in (None, "", " , "):
        with pytest.raises(ConfigurationError, match="JOBKEEL_TOKEN"):
            create_app(app, token=token)
    with pytest.raises(ConfigurationError, match="twice"):
        create_app(app, token="same", read_token="same")


def test_all_but_the_probes_need_a_token(visitor):
    for method, path in [*operations(visitor), ("GET", "/metrics")]:
        for headers in ({}, bearer("wrong"), {"Authorization": "Bearer"}):
            answer = visitor.request(method, path, headers=headers)
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    for path in PAGES:
        assert visitor.get(path).headers["location"].startswith("/login")
    assert [visitor.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_read_only_token_reads_and_changes_nothing(visitor, app, jobs):
    job = jobs.add.enqueue(1)
    for method, path in operations(visitor):
        status = visitor.request(method, path, headers=bearer(READ_TOKEN)).status_code
        assert status in ((200, 404) if method == "GET" else (403,))
    assert "jobkeel_" in visitor.get("/metrics", headers=bearer(READ_TOKEN)).text
    visitor.get("/login", params={"token": READ_TOKEN})
    assert "/actions/" not in visitor.get(f"/jobs/{job.id}").text
    assert visitor.press("cancel", job.id).status_code == 403
    assert app.get(job.id).state == "ready"


def test_logging_in_leads_back_to_the_wanted_page_and_out_again(visitor):
    assert visitor.get("/jobs?q=a").headers["location"] == "/login?next=%2Fjobs%3Fq%3Da"
    form = {"csrf": visitor.csrf("/login"), "next": "/jobs?q=a"}
    assert visitor.post("/login", data={**form, "token": "wrong"}).status_code == 401
    answer = visitor.post("/login", data={**form, "token": TOKEN})
    cookie = answer.headers["set-cookie"]
    assert answer.headers["location"] == "/jobs?q=a"
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert visitor.get("/jobs").status_code == 200
    visitor.post("/logout", data=form)
    assert visitor.get("/jobs").status_code == 303


def test_logging_in_leads_back_to_a_job_whose_id_needs_quoting(visitor, jobs):
    jobs.add.bind(1).enqueue(id="order#7?")
    login = visitor.get("/jobs/order%237%3F").headers["location"]
    assert visitor.get(f"{login}&token={TOKEN}").headers["location"] == "/jobs/order%237%3F"


def test_a_redirect_stays_inside_the_dashboard(visitor):
    for place in ("https://example.com", "//example.com", "/\\example.com", "/\t/example.com"):
        answer = visitor.get("/login", params={"token": TOKEN, "next": place})
        assert answer.headers["location"] == "/"


def test_a_login_lapses_with_time_and_with_its_token(monkeypatch):
    tokens = access.Tokens("old", None)
    session = tokens.session("old")
    assert tokens.session_caller(session) == tokens.caller("old") is not None
    assert tokens.session_caller(f"9{session}") is None
    assert access.Tokens("new", None).session_caller(session) is None
    monkeypatch.setattr(access, "SESSION_LIFETIME", -1)
    assert tokens.session_caller(tokens.session("old")) is None


def test_a_cookie_alone_changes_nothing(operator, app):
    csrf, file = operator.csrf(), {"file": ("a.csv", b"a\n1\n")}
    for form, headers in [
        ({}, {}),
        ({"csrf": "guess"}, {}),
        ({"csrf": csrf}, {"Origin": "http://127.0.0.1:1"}),
        ({"csrf": csrf}, {"Sec-Fetch-Site": "same-site"}),
    ]:
        assert operator.post("/actions/pause-all", data=form, headers=headers).status_code == 403
        assert operator.post("/csv", data=form, files=file, headers=headers).status_code == 403
        assert operator.submit(headers=headers).status_code == 403
    assert not app.paused().all_paused and app.jobs() == []
    assert operator.submit(headers={"X-CSRF-Token": csrf}).status_code == 201
    assert "All queues are paused" in operator.press("pause-all").text


def test_a_cookie_does_not_make_up_for_a_wrong_bearer_token(operator):
    assert operator.submit(headers=bearer("wrong")).status_code == 401


def test_another_site_cannot_use_a_check_that_needs_no_cookie(app, serve):
    with Client(serve(app, authorize=lambda request: True).base_url) as client:
        assert client.submit(headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert client.submit().status_code == 201


def test_every_answer_has_a_strict_content_policy(operator):
    for path in [*PAGES, "/login", "/api/v1/jobs", "/static/dashboard.js"]:
        headers = operator.get(path).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


def test_metrics_count_the_apis_requests_and_refusals(app, jobs, serve):
    api = serve(app, rate_limit=1)
    api.get("/api/v1/jobs", headers=bearer("wrong"))
    statuses = [api.submit().status_code for _ in range(3)]
    lines = api.get("/metrics").text.splitlines()
    assert statuses.count(429) >= 1
    assert {
        'jobkeel_api_requests_total{method="GET",status="401"} 1.0',
        f'jobkeel_api_requests_total{{method="POST",status="201"}} {statuses.count(201)}.0',
        f'jobkeel_api_refusals_total{{reason="rate_limited"}} {statuses.count(429)}.0',
        'jobkeel_api_refusals_total{reason="unauthenticated"} 1.0',
        'jobkeel_api_refusals_total{reason="too_large"} 0.0',
    } <= set(lines)
