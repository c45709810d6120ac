"""The real sentry-sdk, sending to a mock of its server on loopback."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.fernet import Fernet


@pytest.fixture
def sentry():
    events = []

    class Envelopes(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            _, *lines = body.splitlines()
            for header, item in zip(lines[::2], lines[1::2], strict=True):
                if json.loads(header)["type"] == "event":
                    events.append(json.loads(item))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Envelopes) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://key@127.0.0.1:{server.server_port}/1", events
        server.shutdown()


def functions_of(event):
    return [frame["function"] for frame in event["exception"]["values"][-1]["stacktrace"]["frames"]]


@pytest.mark.backends("sqlite")
@pytest.mark.parametrize("from_logs", [None, "1"], ids=["defaults", "errors in logs are events"])
def test_each_failed_job_gives_one_event(project, sentry, monkeypatch, from_logs):
    dsn, events = sentry
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    jobs = project.load("telemetry/apps/watched")
    jobs.recovers.enqueue()
    failing = [jobs.hangs.enqueue(), jobs.broken.enqueue("tea"), jobs.broken_async.enqueue()]
    failing.append(jobs.private.enqueue("hush-hush"))
    worker = project.worker("--tries", "4", TEST_DSN=dsn, TEST_LOGS=from_logs)
    for handle in failing:
        project.wait_for_state(handle, "failed", 60)
    worker.terminate()
    assert worker.wait(30) == 0

    assert sorted(event["tags"]["job.id"] for event in events) == sorted(h.id for h in failing)
    by_name = {event["transaction"].rpartition(".")[2]: event for event in events}
    broken = by_name["broken"]
    assert functions_of(broken)[-2:] == ["broken", "look_up"]
    assert (broken["tags"]["sku"], broken["contexts"]["job"]["attempt"]) == ("tea", 4)
    assert "left" not in broken["tags"]
    assert [crumb["message"] for crumb in broken["breadcrumbs"]["values"]] == ["looking for tea"]
    assert functions_of(by_name["broken_async"])[-2:] == ["broken_async", "look_up"]
    assert "hangs" in functions_of(by_name["hangs"])
    assert by_name["private"]["exception"]["values"][0]["type"] == "KeyError"
    assert "hush-hush" not in json.dumps(events)
