import json
import signal
import sys
from pathlib import Path

import httpx
import pytest
from cryptography.fernet import Fernet

from tests.support.servers import free_port
from tests.support.waiting import unavailable, wait_until

pytestmark = pytest.mark.backends("sqlite")


def drain(project, start, **environment):
    """Call the module's function `start` in one process, and run its jobs in a worker."""
    assert project.call(start, **environment).wait(60) == 0
    assert project.worker("--stop-when-empty", **environment).wait(60) == 0
    return project.marks("span")


def runs_of(spans, name):
    runs = [span for span in spans if span["kind"] == "SpanKind.CONSUMER"]
    return [run for run in runs if run["attributes"]["jobkeel.job.name"].endswith(f".{name}")]


def ancestors(spans, span):
    by_id = {each["context"]["span_id"]: each for each in spans}
    while span := by_id.get(span["parent_id"]):
        yield span


def test_one_trace_runs_from_the_request_through_the_enqueue_to_the_child(project):
    project.load("telemetry/apps/traced_request")
    port, trace_id = free_port(), "0af7651916cd43dd8448eb211c80319c"
    api = project.start(
        sys.executable, "-m", "jobkeel", "serve", "--port", port, JOBKEEL_TOKEN="t" * 32
    )
    headers = {
        "Authorization": f"Bearer {'t' * 32}",
        "traceparent": f"00-{trace_id}-b7ad6b7169203331-01",
        "baggage": "tenant=acme",
        "X-Correlation-ID": "order-7",
    }
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", headers=headers) as client:

        def post():
            try:
                return client.post("/jobs", json={"name": "shop.greet", "args": {"name": "Ana"}})
            except httpx.ConnectError:
                return None

        job_id = wait_until(post).raise_for_status().json()["id"]
    worker = project.worker("--stop-when-empty")
    assert worker.wait(60) == 0
    api.send_signal(signal.SIGINT)
    api.wait(30)

    spans = project.marks("span")
    (inner,) = [span for span in spans if span["name"] == "render"]
    run, send, *_, request = ancestors(spans, inner)
    assert (request["kind"], request["name"]) == ("SpanKind.SERVER", "POST /api/v1/jobs")
    assert (send["kind"], send["name"]) == ("SpanKind.PRODUCER", "send mail")
    assert (run["kind"], run["name"]) == ("SpanKind.CONSUMER", "process mail")
    assert {span["context"]["trace_id"] for span in spans} == {f"0x{trace_id}"}
    assert request["pid"] == send["pid"] == api.pid
    assert run["pid"] not in (api.pid, worker.pid)
    assert run["links"][0]["context"]["span_id"] == send["context"]["span_id"]
    assert run["attributes"] == {
        "messaging.system": "jobkeel",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "mail",
        "messaging.message.id": job_id,
        "messaging.message.conversation_id": "order-7",
        "jobkeel.job.name": "shop.greet",
        "jobkeel.job.attempt": 1,
    }
    assert project.marks("ran")[0]["tenant"] == "acme"


def test_retries_workflows_callbacks_and_hooks_stay_in_the_trace(project):
    project.load("telemetry/apps/traced_workflow")
    spans = drain(project, "start")
    for name in ("flaky", "added", "nested", "doomed", "late", "callback", "hook"):
        assert runs_of(spans, name), name
        for run in runs_of(spans, name):
            assert [span["name"] for span in ancestors(spans, run)][-1:] == ["checkout"], name
    (unrelated,) = runs_of(spans, "unrelated")
    assert [span["name"] for span in ancestors(spans, unrelated)] == ["send default"]

    failed, released, succeeded = runs_of(spans, "flaky")
    assert failed["status"] == {"status_code": "ERROR", "description": "ValueError: not yet"}
    assert failed["attributes"]["error.type"] == "ValueError"
    assert "in flaky" in failed["events"][0]["attributes"]["exception.stacktrace"]
    assert released["attributes"]["jobkeel.job.outcome"] == "released"
    assert released["status"] == succeeded["status"] == {"status_code": "UNSET"}
    assert succeeded["attributes"]["jobkeel.job.attempt"] == 3
    assert next(ancestors(spans, failed))["attributes"]["messaging.batch.message_count"] == 3


def test_no_span_shows_an_encrypted_jobs_data_and_a_timeout_loses_none(project, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    project.load("telemetry/apps/traced_secret")
    spans = drain(project, "start")
    assert runs_of(spans, "charge")[0]["attributes"]["error.type"] == "ValueError"
    assert "4242-secret" not in json.dumps(spans)
    assert runs_of(spans, "stuck")[0]["status"]["status_code"] == "ERROR"


def test_opentelemetry_instrument_reaches_the_children(project):
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    if not launcher.exists():
        unavailable("opentelemetry-distro is not installed")
    project.load("support/apps/empty")
    handle = project.app.registry["noop"].enqueue()
    command = [sys.executable, "-m", "jobkeel", "work", "--once", "--quiet"]
    exporters = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("METRICS", "LOGS")}
    worker = project.start(launcher, *command, OTEL_TRACES_EXPORTER="console", **exporters)
    assert worker.wait(60) == 0
    assert f'"messaging.message.id": "{handle.id}"' in worker.output


def test_without_the_sdk_nothing_is_loaded_or_stored(project):
    project.load("telemetry/apps/untraced")
    drain(project, "start")
    (seen,) = project.marks("look")
    assert (seen["loaded"], seen["trace"], seen["middleware"]) == ([], None, 0)
