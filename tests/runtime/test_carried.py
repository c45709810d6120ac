"""Variables that an App carries from an enqueue into the job."""

import json
from contextvars import ContextVar, copy_context
from uuid import UUID

import pytest
from cryptography.fernet import Fernet

from jobkeel import App, Concurrency, ConfigurationError, Debounce, InvalidArguments
from jobkeel.telemetry import traces

tenant = ContextVar("tenant")


def as_tenant(value, function, *arguments, variable=tenant):
    context = copy_context()
    context.run(variable.set, value)
    return context.run(function, *arguments)


@pytest.fixture
def jobkeel_app():
    app = App()
    app.carry(tenant)
    return app


@pytest.mark.backends("sqlite", "postgres", "mysql", "redis")
def test_context_reaches_all_that_follows_and_no_other_job(project, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    jobs = project.load("runtime/apps/carrying")
    user = UUID(int=5)

    def enqueue():
        jobs.user.set(user)
        jobs.parent.enqueue()
        jobs.app.batch([jobs.awaited.bind("member")], then=jobs.plain.bind("then")).enqueue()
        return jobs.plain.enqueue("first"), jobs.secret.enqueue()

    first, secret = as_tenant("acme", enqueue, variable=jobs.tenant)
    jobs.plain.enqueue("other sync"), jobs.awaited.enqueue("other async")
    worker = project.worker("--log-format", "json")
    ran = {m["step"]: (m["tenant"], m["user"]) for m in project.wait_for_marks("ran", 9)}
    assert ran.pop("other sync") == ran.pop("other async") == ("unset", "None")
    assert ran == dict.fromkeys(
        ["first", "enqueued", "added", "member", "then", "secret", "hook"], ("acme", repr(user))
    )
    assert jobs.app.get(first.id).context == {"tenant": "acme", "user": user}
    for hidden in (jobs.app.get(secret.id), *jobs.app.jobs(name=jobs.hook.name)):
        assert hidden.context["tenant"] == "acme"
        assert hidden.to_dict()["context"] == "<encrypted>"
        assert "acme" not in repr(hidden.record.limits) + bytes(hidden.record.context).decode()
    lines = [json.loads(line) for line in worker.output.split("\n")[:-1] if line.startswith("{")]
    [inside] = [line for line in lines if line["message"] == "inside first"]
    assert inside["job_context"] == {"tenant": "acme", "user": str(user)}
    assert not any("job_context" in line for line in lines if line.get("job_id") == secret.id)


def test_the_test_kit_gives_each_job_its_own_context(jobkeel_app, jobkeel_queue):
    seen = []
    job = jobkeel_app.job(lambda: seen.append(tenant.get("unset")), name="look")
    as_tenant(7, job.enqueue), job.enqueue(), as_tenant(None, job.enqueue)
    as_tenant("the test's", jobkeel_queue.drain)
    assert seen == [7, "unset", None]


def test_keys_use_the_values_at_the_enqueue(jobkeel_app, jobkeel_queue):
    app = jobkeel_app
    limits = [Concurrency(lambda tenant: f"sync:{tenant}")]
    call = app.job(lambda n: None, name="once", unique="{tenant}:{n}", limits=limits).bind(1)
    handles = [as_tenant(each, call.enqueue) for each in (7, 8, 7)]
    assert [handle.duplicate for handle in handles] == [False, False, True]
    assert app.get(handles[1].id).record.limits[0].label == "sync:8"
    with pytest.raises(InvalidArguments, match="'tenant', which is not set"):
        call.enqueue()
    with pytest.raises(InvalidArguments, match="'tenant', which is not set"):
        app.schedule(60, call)
    burst = app.job(lambda: None, name="burst", debounce=Debounce("all", 5))
    as_tenant(7, burst.enqueue)
    assert app.get(as_tenant(8, burst.enqueue).id).context == {"tenant": 8}


@pytest.mark.backends("sqlite")
def test_a_worker_with_other_code_uses_the_stored_context(backend):
    producer, newer, unaware = backend.app(), backend.app(), App("sync://")
    producer.carry(tenant), newer.carry(tenant)
    handle = as_tenant(7, producer.job(lambda: None, name="job").enqueue)
    job = newer.job(lambda: None, name="job", limits=[Concurrency("of:{tenant}")])
    record = newer.get(handle.id).record
    assert [limit.label for limit in job.make_limits({}, record.context)] == ["of:7"]

    def run_and_enqueue():
        unaware.registry.carried.enter(record.context)
        return unaware.job(lambda: None, name="next").enqueue()

    assert unaware.get(copy_context().run(run_and_enqueue).id).context == {"tenant": 7}
    producer.close(), newer.close()


@pytest.mark.parametrize("value", [object(), UUID(int=1), (1, 2), float("nan"), "x" * 5000])
def test_a_value_that_cannot_be_stored_is_refused(jobkeel_app, jobkeel_queue, value):
    with pytest.raises(InvalidArguments, match=r"carried variable.*tenant"):
        as_tenant(value, jobkeel_app.job(lambda: None, name="job").enqueue)
    jobkeel_queue.assert_nothing_enqueued()


def test_a_span_has_the_context(jobkeel_app, jobkeel_queue):
    handle = as_tenant({"id": 7}, jobkeel_app.job(lambda: None, name="job").enqueue)
    attributes = traces._attributes("process", [jobkeel_app.get(handle.id).record])
    assert attributes["jobkeel.context.tenant"] == '{"id":7}'


def test_bad_declarations_are_refused(jobkeel_app):
    with pytest.raises(ConfigurationError, match="takes ContextVars"):
        jobkeel_app.carry("tenant")
    with pytest.raises(ConfigurationError, match="Two carried variables"):
        jobkeel_app.carry(ContextVar("tenant"))
    with pytest.raises(ConfigurationError, match=r"call app\.carry"):
        jobkeel_app.job(lambda: None, name="job", unique="{locale}")
