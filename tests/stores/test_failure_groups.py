"""Which failures form a group, and how every store counts the groups."""

import pytest
from msgspec import Raw

from jobkeel.model.changes import Query
from jobkeel.model.failures import group_of
from jobkeel.model.records import ErrorRecord, Record, State, failure_label
from jobkeel.policy import lifecycle, operations, upgrade
from tests.support.backends import STORES


def group(message, trace=""):
    return group_of(Record("", "job", Raw(b"{}"), error=ErrorRecord("Error", message, trace)))


def test_ids_and_measures_do_not_split_a_group():
    for text, *values in [
        ("order {} is gone", 7, 404, 123456),
        ("HTTP 404 for https://shop.test/v1/orders/{}", 1, 500),
        ("no parcel {}", 4711, 9999999),
        ("user_id={}: status 402", 3, 402),
        (
            "{} is gone",
            "0b0e7f1c-aaaa-4bbb-8ccc-0123456789ab",
            "deadbeef-aaaa-4bbb-8ccc-abcdefabcdef",
        ),
        ("charge {} was refused", "ch_3Nx8aK2eZv", "ch_9Qp1bL7fYw"),
        ("cannot mail {}", "a@example.com", "b@example.org"),
        ("gave up after {} s", 3, 30.25),
        ("expired at {}", "2026-01-02T03:04:05Z", "2026-11-12 13:14:15.5+01:00"),
        ("<Cart object at {}>", "0x7f00aa", "0x7f99bb"),
    ]:
        assert len({group(text.format(value)) for value in values}) == 1, text


def test_a_status_a_code_a_late_difference_and_a_place_each_split_a_group():
    for text, *values in [
        ("HTTP {}", 402, 404, 503),
        ("{} Client Error for order 17", 402, 404),
        ("cannot load the user: {}", 404, 503),
        ("socket closed {}", 1006, 1011),
        ("Twilio {}", 21211, 21610),
        ("AADSTS{}", 7000215, 7000222),
        ("upstream {}", 502, 504),
        ("HTTP/1.1 {}", 402, 404),
        ("[Errno {}]", 2, 13),
        ("error code {}", 100001, 100002),
        ("{{'error_code': '{}'}}", 400100, 400200),
        ("({}, 'refused')", 1062, 1213),
        ("SQLSTATE {}", 23505, 40001),
        ("ORA-{}", "00942", "01017"),
        ("E{}", 11000, 11001),
        ("HRESULT {}", "0x80070005", "0x80070002"),
        ("exit status {}", 1, 137),
        ("x" * 300 + " {}", "full", "gone"),
    ]:
        assert len({group(text.format(value)) for value in values}) == len(values), text
    frame = 'Traceback:\n  File "/{}/shop.py", line {}, in pay\n    raise Error\n'.format
    assert group("no", frame("a", 1)) == group("no", frame("b", 1)) != group("no", frame("a", 2))


@pytest.mark.backends(*STORES)
def test_counts_follow_failures_retries_deletions_folds_and_the_upgrade(app):
    connection, job = app.connection(), app.job(lambda: None, name="job")
    store, ids = connection.store, [each.id for each in app.enqueue_many([job.bind()] * 270)]

    def change(ids, action):
        connection.transact(lambda unit: [action(unit, job) for job in unit.jobs(ids).values()])

    def failing(message):
        error = ErrorRecord("Error", message)
        return lambda unit, job: lifecycle.finish(unit, unit.edit(job), State.FAILED, error)

    def expect(**counts):
        wanted = {group(message): count for message, count in counts.items()}
        assert store.failure_counts(10) == {"all": sum(counts.values()), **wanted}
        for name, count in wanted.items():
            assert store.failure_counts(1, name) == {name: count}
            assert len(store.search(Query(label=failure_label(name), limit=999))) == count

    change(ids[:210], failing("many"))
    for id in ids[210:]:
        change([id], failing("few"))
    store.tidy()
    expect(many=210, few=60)
    assert list(store.failure_counts(2)) == ["all", group("many")]
    change(ids[:1], operations.retry)
    change(ids[:1], failing("few"))
    change(ids[-1:], operations.delete)
    expect(many=209, few=60)
    change(ids, lambda unit, job: setattr(unit.edit(job), "failure_group", ""))  # as in format 1
    assert store.failure_counts(10) == {}
    connection.transact(upgrade.begin)
    connection.upgrade()
    expect(many=209, few=60)
