"""Keys hold across a renaming and a rotation, and give away nothing of an encrypted job."""

import pytest
from cryptography.fernet import Fernet

from jobkeel import App, Concurrency, ConfigurationError, Debounce, InvalidArguments, Rate
from jobkeel.model.ids import digest
from jobkeel.model.records import encode_record
from jobkeel.policy.keys import KEY

OLD, NEW = (Fernet.generate_key().decode() for _ in range(2))
CARD = "4111111111111111"
on_sqlite = pytest.mark.backends("sqlite")


def charge(card: str, revision: int = 0) -> None: ...


@pytest.fixture
def versions(backend):
    """Gives a job as each of several deploys defines it, on one store."""
    apps = []

    def define(**options):
        apps.append(backend.app())
        return apps[-1].job(charge, **options)

    yield define
    for app in apps:
        app.close()


def test_old_and_new_names_share_a_unique_key(versions):
    old = versions(name="old", unique=True)
    new = versions(name="new", aliases=["old"], unique=True)
    for first, second in ((old, new), (new, old)):
        holder = first.enqueue(CARD)
        assert not holder.duplicate
        assert second.enqueue(CARD).id == holder.id
        holder.cancel()
    assert new.app.connection().store.scan_cells(KEY, 10) == []


@on_sqlite
def test_old_and_new_names_share_a_debounce(versions):
    debounce = Debounce("{card}", 60)
    old = versions(name="old", debounce=debounce)
    new = versions(name="new", aliases=["old"], debounce=debounce)
    for card, first, second in (("a", old, new), ("b", new, old)):
        holder = first.enqueue(card, 1)
        assert second.enqueue(card, 2).id == holder.id
        assert new.app.get(holder.id).args["revision"] == 2


@on_sqlite
def test_keys_and_limits_hold_through_a_rotation(versions, monkeypatch):
    unique = versions(name="unique", encrypt=True, unique="{card}")
    limited = versions(name="limited", encrypt=True, limits=[Concurrency("card:{card}")])
    steps = [OLD, f"{OLD},{NEW}", f"{NEW},{OLD}", NEW]
    pairs = [(a, b) for a in steps for b in steps if {a, b} != {OLD, NEW}]
    for number, (before, after) in enumerate(pairs):
        monkeypatch.setenv("JOBKEEL_KEYS", before)
        holder, running = unique.enqueue(str(number)), limited.enqueue(str(number))
        monkeypatch.setenv("JOBKEEL_KEYS", after)
        assert unique.enqueue(str(number)).id == holder.id
        parked = limited.enqueue(str(number))
        assert (running.info().state, parked.info().state) == ("ready", "waiting")
        running.cancel()
        assert parked.info().state == "ready"


@on_sqlite
def test_a_guess_cannot_be_tested_without_the_key(versions, monkeypatch):
    job = versions(name="charge", encrypt=True, unique="{card}", limits=[Rate("{card}", 1)])
    stored = []
    for key in (OLD, NEW):
        monkeypatch.setenv("JOBKEEL_KEYS", key)
        record = job.enqueue(CARD).info().record
        stored += [record.key.cell, record.limits[0].gate]
        for guess in (CARD, digest("charge", CARD), digest("rate", CARD)):
            assert guess.encode() not in encode_record(record)
    assert len(set(stored)) == 4


@on_sqlite
@pytest.mark.parametrize("key", ["card:{card}", lambda card: f"card:{card}"])
def test_a_plain_and_an_encrypted_job_share_a_limit(app, monkeypatch, key):
    monkeypatch.setenv("JOBKEEL_KEYS", OLD)
    plain = app.job(charge, name="plain", limits=[Concurrency("card:{card}")])
    fixed = app.job(charge, name="fixed", limits=[Concurrency("card:c")])
    secret = app.job(charge, name="secret", encrypt=True, limits=[Concurrency(key)])
    for card, *jobs in (("a", plain, secret), ("b", secret, plain), ("c", secret, fixed)):
        assert [job.enqueue(card).info().state for job in jobs] == ["ready", "waiting"]
    monkeypatch.delenv("JOBKEEL_KEYS")
    with pytest.raises(ConfigurationError, match="needs JOBKEEL_KEYS"):
        plain.enqueue("d")


@on_sqlite
def test_an_unrelated_limit_needs_no_encryption_key(app):
    app.job(charge, name="secret", encrypt=True, limits=[Concurrency("card:{card}")])
    plain = app.job(charge, limits=[Concurrency("user:{card}"), Rate("card:{card}", 1)])
    assert len(plain.enqueue("a").info().record.limits) == 2


def test_a_key_that_cannot_be_made_does_not_quote_a_secret(monkeypatch):
    monkeypatch.setenv("JOBKEEL_KEYS", OLD)
    job = App("sync://").job(charge, encrypt=True, unique=lambda card: {}[card])
    with pytest.raises(InvalidArguments, match="KeyError") as caught:
        job.enqueue(CARD)
    assert CARD not in str(caught.value)
    assert caught.value.__suppress_context__


@on_sqlite
@pytest.mark.parametrize("key", ["{ids}{by}", "{ids!r}{by!s:>40}", lambda ids, by: (ids, by)])
def test_the_order_of_a_set_or_a_dict_is_no_part_of_a_key(app, key):
    @app.job(unique=key)
    def export(ids: set[int], by: dict[str, int]) -> None: ...

    assert list({0, 8}) != list({8, 0})
    export.enqueue({0, 8}, {"a": 1, "b": 2})
    assert export.enqueue({8, 0}, {"b": 2, "a": 1}).duplicate
    assert not export.enqueue({8, 1}, {"b": 2, "a": 1}).duplicate
