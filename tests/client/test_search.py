"""Finding jobs by what they hold."""

import json
from contextvars import ContextVar, copy_context
from decimal import Decimal

import pytest
from cryptography.fernet import Fernet
from starlette.testclient import TestClient

from jobkeel import App, ConfigurationError
from jobkeel.definitions.enqueueable import correlation_id
from jobkeel.errors import IncompleteSearch
from jobkeel.handles import selection
from jobkeel.runtime import inline
from jobkeel.web import create_app, searching

tenant = ContextVar("tenant")
VALUES = [
    *(4711, 47110, "4711", 4711.0, 0, 1, True, None, -0.5, 2**60),
    *("Ann@Example.com", 'say "100%" \\ a_b\n', "Émile", "Привет", "東京", {"deep": ["Needle"]}),
    "x" * 5000 + "Far",
]


def having(variable, value, enqueue):
    context = copy_context()
    context.run(variable.set, value)
    return context.run(enqueue).id


@pytest.mark.backends("sqlite", "postgres", "mysql", "redis")
def test_every_filter_finds_its_jobs_and_no_others(app, monkeypatch):
    monkeypatch.setattr(selection, "FIRST_SPAN", 2)
    monkeypatch.setattr(selection, "LONGEST_SPAN", 9)
    monkeypatch.setattr(selection, "CHUNK", 3)
    app.carry(tenant)
    job = app.job(lambda value: None, name="keep", tags=["all"])

    @app.job(name="charge", tries=1, aliases=["old"])
    def charge(amount: Decimal) -> None:
        raise LookupError("Card declined")

    def ids(**filters):
        return [each.id for each in app.jobs(**filters)]

    finished = [job.enqueue(value).id for value in VALUES]
    failed = having(tenant, 7, charge.bind(Decimal("1.10")).enqueue)
    inline.drain(app, app.connection())
    ready = [job.enqueue(value).id for value in VALUES]
    traced = having(correlation_id, "req-1", job.bind("z").enqueue)

    def at(*numbers):
        return [each[number] for each in (ready, finished) for number in reversed(numbers)]

    for number, value in enumerate(VALUES):
        expected = at(0, 3) if value == 4711 else at(number)
        assert ids(args={"value": value}) == expected, value
    texts = {"ann@EXAMPLE": 10, '"100%" \\ A_': 11, "éMI": 12, "пРИВ": 13, "東京": 14, "needle": 15}
    for text, number in (texts | {"xfar": 16, "É": 12}).items():
        assert ids(text=text) == ids(text=text, tag="all") == ids(text=text, name=job) == at(number)
    assert ids(text="4711.0", limit=1) == [ready[3]]
    assert ids(text="value") == ids(text="deep") == ids(context={"tenant": "7"}) == []
    assert ids(correlation_id="req-1") == ids(text=traced.lower()) == [traced]
    for filters in (
        {"context": {"tenant": 7}},
        {"text": "lookuperror: card"},
        {"args": {"amount": Decimal("1.1")}},
        {"name": charge},
    ):
        assert ids(**filters) == [failed]
    assert app.cancel_all(args={"value": 4711}) == 2
    assert app.forget_all(text="привет") == 1


@pytest.mark.backends("sqlite", "postgres", "mysql", "redis")
def test_a_search_never_passes_over_encrypted_jobs_in_silence(app, monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", Fernet.generate_key().decode())
    secret = app.job(lambda to: None, name="secret", encrypt=True).enqueue("ann")
    plain = app.job(lambda to, cc=None: None, name="plain").enqueue("ann", "bob")
    assert [job.id for job in app.jobs(text="Ann")] == [plain.id, secret.id]
    page = searching.page(app, {"text": "ann"}, None, 10)
    assert ([job.id for job in page.jobs], page.unsearched) == ([plain.id], 1)
    monkeypatch.delenv("JOBKEEL_KEYS")
    assert len(app.jobs(args={"cc": "bob"})) == len(app.jobs(text="ann", name="plain")) == 1
    with pytest.raises(IncompleteSearch) as caught:
        app.jobs(args={"to": "ann"})
    assert (caught.value.unsearched, [job.id for job in caught.value.found]) == (1, [plain.id])
    with pytest.raises(IncompleteSearch) as caught:
        app.erase(args={"to": "ann"})
    assert (caught.value.found, [job.id for job in app.jobs()]) == (1, [secret.id])


@pytest.mark.parametrize(
    "name", ["name", "queue", "tag", "batch", "chain", "connection", "args", "context", "text"]
)
def test_a_filter_of_the_wrong_type_is_refused(name):
    with pytest.raises(ConfigurationError, match=f"{name} must be"):
        App("sync://").jobs(**{name: 7})


@pytest.mark.backends("sqlite")
def test_from_the_command_line(project):
    app = project.load("client/apps/customers").app
    app.registry["look_up"].enqueue("8")
    made = project.cli("enqueue", "look_up", "7", "--context", "tenant=3").stdout.strip()
    listed = project.cli("jobs", "--arg", "to=7", "--context", "tenant=3", "--json").stdout
    assert [(job["id"], job["context"]) for job in json.loads(listed)] == [(made, {"tenant": 3})]
    assert project.cli("erase", "--yes").returncode == 2
    assert project.cli("erase", "--context", "tenant=3", input="y\n").stdout.endswith("1 job.\n")
    assert len(app.jobs()) == 1


@pytest.mark.backends("sqlite")
def test_from_the_http_api(project, monkeypatch):
    monkeypatch.setattr(selection, "FIRST_SPAN", 1)
    monkeypatch.setattr(searching, "TIME_FOR_PAGE", 0)
    app = project.load("client/apps/customers").app
    site = create_app(app, token="full")
    client = TestClient(site, "http://127.0.0.1/api/v1", headers={"Authorization": "Bearer full"})

    def submit(number, **more):
        body = {"name": "mail", "args": {"to": str(number)}, "tags": ["web"], **more}
        return client.post("/jobs", json=body, headers={"Idempotency-Key": str(number)})

    made = [submit(number, context={"tenant": number % 3}).json() for number in range(9)]
    assert (made[1]["tags"], made[1]["context"]) == (["web"], {"tenant": 1})
    assert submit(1, context={"tenant": 2}).status_code == 422
    assert "does not carry 'user'" in submit(99, context={"user": 1}).json()["detail"]
    pages, cursor = [], ""
    while cursor is not None:
        page = client.get("/jobs", params={"context": "tenant=1", "limit": 1, "cursor": cursor})
        pages.append([job["id"] for job in page.json()["items"]])
        cursor = page.json()["next_cursor"]
    assert [id for page in pages for id in page] == [job["id"] for job in made[7::-3]]
    assert [] in pages[:-1]
    assert client.get("/jobs?arg=to").status_code == 422
    assert client.post("/erasures", json={}).status_code == 422
    assert client.post("/erasures", json={"context": {"tenant": 1}}).json() == {"erased": 3}
    assert submit(1, context={"tenant": 2}).status_code == 201
