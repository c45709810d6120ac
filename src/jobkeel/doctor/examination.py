"""Running every check on an App."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from jobkeel.app.application import App
from jobkeel.backup.restoring import refuse_if_restoring
from jobkeel.doctor import contention, queues, servers
from jobkeel.doctor.findings import Finding, Level
from jobkeel.errors import JobkeelError, SchemaError
from jobkeel.model.encryption import seal_text
from jobkeel.wording import command

LONGEST_LAG = 60.0


def examine(app: App, long_transaction: float) -> list[Finding]:
    findings: list[Finding] = []
    for name in app.targets:
        for finding in _guarded("store", partial(_connection, app, name, long_transaction)):
            finding.connection = name
            findings.append(finding)
    findings += _guarded("outbox", partial(_outboxes, app))
    for job in app.registry:
        findings += _guarded("definition", job.signature.check)
    if app.broker:
        findings += _guarded("broker", partial(_broker, app))
    if any(job.encrypted for job in app.registry):
        findings += _guarded("encryption", _keys)
    return findings


def _guarded(
    name: str, check: Callable[[], Iterable[Finding] | None], level: Level = "trouble"
) -> Iterator[Finding]:
    """Run a check. If it raises, the error becomes a finding, so the other checks still run."""
    try:
        yield from check() or ()
    except JobkeelError as error:
        yield Finding("migration" if isinstance(error, SchemaError) else name, level, str(error))


def _connection(app: App, name: str, long_transaction: float) -> Iterator[Finding]:
    connection = app.connection(name)
    if connection.inline:
        yield Finding("store", "warning", "sync:// runs jobs in the caller, and stores nothing.")
        return
    yield from servers.file_system(connection.store)
    connection.store.now()  # it refuses a store that is unmigrated, or set up to lose jobs
    yield Finding("store", "ok", f"{connection.store.description} answers.")
    yield Finding("migration", "ok", "None is pending.")
    server_checks = partial(servers.examine, connection.store, long_transaction)
    yield from _guarded("server", server_checks, "warning")
    yield from _guarded("restore", partial(refuse_if_restoring, connection))
    yield from queues.examine(app, connection)
    yield from contention.examine(app, connection)


def _outboxes(app: App) -> Iterator[Finding]:
    for outbox in app.outboxes(to_migrate=True):
        what = f"The outbox in {outbox.description}"
        if not outbox.exists():
            if not outbox.database.migrates_itself:  # else the first enqueue makes it
                yield Finding(
                    "migration", "trouble", f"{what} has no table. Run: {command('migrate')}"
                )
        elif (lag := outbox.lag()) > LONGEST_LAG:
            message = f"{what} has held a job for {lag:,.0f} s. Start a worker that reaches it."
            yield Finding("outbox", "trouble", message)
        else:
            yield Finding("outbox", "ok", f"{what} keeps up.")
        if notice := outbox.stranded():
            yield Finding("outbox", "warning", notice)


def _broker(app: App) -> Iterator[Finding]:
    from jobkeel.broker import relay

    relay.check(app)
    yield Finding("broker", "ok", "It answers.")


def _keys() -> Iterator[Finding]:
    seal_text("")
    yield Finding("encryption", "ok", "JOBKEEL_KEYS holds usable keys.")
