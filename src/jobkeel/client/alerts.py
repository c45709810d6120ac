"""Alert hooks. They are not jobs, as they must run just when jobs do not."""

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from inspect import isawaitable
from typing import TypeVar, overload

from jobkeel.client.backlog import longest_waits
from jobkeel.client.operations import Operations, live_workers
from jobkeel.definitions import identity, wrappers
from jobkeel.engine.asyncify import complete_in_thread
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.checks import Duration
from jobkeel.policy import alerts, rollups
from jobkeel.policy.alerts import Alerts, Kind, Notice, Reading, Subject

log = logging.getLogger("jobkeel")
H = TypeVar("H", bound="Callable[[Alert], object]")
LONGEST_INTERVAL = 10.0  # between two checks
TIME_TO_ANSWER = alerts.TIME_TO_DELIVER / 2


@dataclass(frozen=True)
class Alert:
    id: str  # the same if it is delivered again
    kind: Kind
    queue: str | None  # None for no_worker
    recovered: bool
    value: float  # the seconds waited, or the share of runs that failed
    since: datetime  # when it was raised
    connection: str

    def __str__(self) -> str:
        if self.kind == "no_worker":
            return "A worker is up again." if self.recovered else "No worker is up."
        if self.recovered:
            what = "no longer wait long" if self.kind == "wait" else "no longer fail often"
            return f"Jobs in the queue {self.queue!r} {what}."
        if self.kind == "wait":
            return f"A job in the queue {self.queue!r} has waited {self.value:,.0f} s."
        return f"{self.value:.0%} of the latest runs in the queue {self.queue!r} failed."


@dataclass(frozen=True)
class AlertHook:
    name: str
    function: Callable[[Alert], object]
    queue: str | None
    wait: float | None
    failures: float | None
    min_failures: int
    no_worker: bool

    @property
    def interval(self) -> float:
        return min(LONGEST_INTERVAL, max(0.1, (self.wait or LONGEST_INTERVAL * 2) / 2))


class AlertHooks:
    """`App` inherits these."""

    spawn: bool | int

    @cached_property
    def alert_hooks(self) -> dict[str, AlertHook]:
        return {}

    @overload
    def on_alert(self, hook: H, /) -> H: ...

    @overload
    def on_alert(
        self,
        /,
        *,
        queue: str | None = None,
        wait: Duration | None = 300,
        failures: float | None = 0.1,
        min_failures: int = 10,
        no_worker: bool | None = None,
    ) -> Callable[[H], H]: ...

    def on_alert(
        self,
        hook: Callable[[Alert], object] | None = None,
        /,
        *,
        queue: str | None = None,
        wait: Duration | None = 300,
        failures: float | None = 0.1,
        min_failures: int = 10,
        no_worker: bool | None = None,
    ) -> object:
        """Call `hook` when a queue waits too long or fails too often, and when it recovers."""
        is_number = isinstance(failures, int | float) and not isinstance(failures, bool)
        if failures is not None and not (is_number and 0 < failures <= 1):
            raise ConfigurationError(
                f"failures must be a share of the runs, above 0 and up to 1, got {failures!r:.80}"
            )
        make = partial(
            AlertHook,
            queue=None if queue is None else checks.queue_name(queue),
            wait=None if wait is None else checks.seconds(wait, "wait", positive=True),
            failures=failures,
            min_failures=checks.whole_number(min_failures, "min_failures", 1),
            no_worker=not self.spawn if no_worker is None else no_worker,
        )

        def register(function: H) -> H:
            _check_hook(function)
            name = f"{identity.name_for(function)} {queue or ''}".strip()
            known = self.alert_hooks.get(name)
            if known and "<lambda>" in name and known.function is not function:
                raise ConfigurationError("Two alert hooks are lambdas. Define them with def")
            self.alert_hooks[name] = make(name, function)
            return function

        return register if hook is None else register(hook)


def _check_hook(function: Callable[[Alert], object]) -> None:
    try:
        wrappers.signature_of(function).bind(None)
    except TypeError:
        raise ConfigurationError(
            f"An alert hook is a function of one argument, an Alert; got {function!r:.80}"
        ) from None
    if wrappers.is_generator(function):
        raise ConfigurationError("An alert hook cannot be a generator")


def _readings(
    app: Operations, connection: Connection, hook: AlertHook
) -> dict[Subject, Reading | None]:
    found: dict[Subject, Reading | None] = {}
    if hook.no_worker and not live_workers(connection):
        found[Subject("no_worker", None)] = Reading(0.0, 1.0)
    if hook.wait is not None:
        control = app.paused(connection.name)
        for queue, wait in longest_waits(connection, hook.queue).items():
            reading = Reading(wait, wait / hook.wait)
            found[Subject("wait", queue)] = None if control.is_paused(queue) else reading
    if hook.failures is not None:
        runs, failed = Counter[str](), Counter[str]()
        for rollup in rollups.history(connection.unit_of_work(), rollups.FINEST):
            for queue, _, counts in rollup.series():
                runs[queue] += counts.runs
                failed[queue] += counts.failures
        for queue, count in failed.items():
            if count and hook.queue in (None, queue):
                share = count / runs[queue]
                level = min(share / hook.failures, count / hook.min_failures)
                found[Subject("failures", queue)] = Reading(share, level)
    return found


def check(app: Operations, connection: Connection, hook: AlertHook, *, always: bool) -> list[Alert]:
    """Look, unless another process just has, and call the hook. Return the raised alerts."""
    key, unit = alerts.key_of(hook.name), connection.unit_of_work()
    state, readings = unit.cell(key, Alerts) or Alerts(), {}
    if always or abs(unit.now - state.checked) >= hook.interval:
        readings = _readings(app, connection, hook)
        connection.transact(partial(alerts.update, key=key, readings=readings, taken=unit.now))
        state = connection.unit_of_work().cell(key, Alerts) or state
    # Each gets one try here, however long the hook takes to fail.
    for _ in state.undelivered:
        if (notice := connection.transact(partial(alerts.take_notice, key=key))) is None:
            break
        is_delivered = _call(hook, _alert(connection, notice))
        connection.transact(
            partial(alerts.settle_notice, key=key, notice_id=notice.id, is_delivered=is_delivered)
        )
    return [
        _alert(connection, Notice("", subject, False, reading.value, since, since))
        for subject, since in state.raised
        if (reading := readings.get(subject))
    ]


def _alert(connection: Connection, notice: Notice) -> Alert:
    (kind, queue), since = notice.subject, datetime.fromtimestamp(notice.since, UTC)
    return Alert(notice.id, kind, queue, notice.recovered, notice.value, since, connection.name)


def _call(hook: AlertHook, alert: Alert) -> bool:
    """Return whether it succeeded. It gets a thread, so that one that hangs stops no checks."""
    succeeded = threading.Event()

    def call() -> None:
        try:
            if isawaitable(answer := hook.function(alert)):
                complete_in_thread(lambda: answer)
            succeeded.set()
        except (Exception, SystemExit):
            log.exception("The alert hook %s failed on: %s", hook.name, alert)

    thread = threading.Thread(target=call, name="jobkeel-alert hook", daemon=True)
    thread.start()
    thread.join(TIME_TO_ANSWER)
    if thread.is_alive():
        log.error("The alert hook %s gave no answer in %g s", hook.name, TIME_TO_ANSWER)
    return succeeded.is_set()
