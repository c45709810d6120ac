"""One Sentry event for each job that ends as failed, if the program has set up sentry-sdk.

The process that ran the job sends it when it can tell that no retry will follow, as only that
process has the exception, its variables and the job's breadcrumbs. It marks the error as reported.
Any other failure, such as a crash or a timeout, is sent by the process that stores it.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from inspect import signature
from typing import Any

import sentry_sdk
from msgspec.structs import replace
from sentry_sdk.utils import event_from_exception

from jobkeel.app.application import App
from jobkeel.client.listeners import Event
from jobkeel.definitions import options
from jobkeel.model.carried import public_context
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, Record
from jobkeel.runtime.context import Context, current

log = logging.getLogger("jobkeel")
MECHANISM = {"type": "jobkeel", "handled": False}
_FRAME = re.compile(r'^  File "(.+)", line (\d+), in (\S+)$(?:\n    (.*))?', re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):\n"
_STOPS = ("Stopped", "CancelledError")  # the worker may give these runs another outcome


def install(app: App) -> None:
    if _report_stored not in app.listeners.by_kind.get("failed", ()):
        app.listeners.add("failed", _report_stored)
        app.middleware.insert(0, partial(_own_scope, app))
        _ignore_logged_failures()


@cache
def _ignore_logged_failures() -> None:
    """Where errors in the log become events, the worker's line would be a second one."""

    def process(event: Any, hint: Any) -> Any:
        fields = getattr(hint.get("log_record"), "jobkeel", None)
        return None if isinstance(fields, dict) and fields.get("event") == "failed" else event

    sentry_sdk.get_global_scope().add_event_processor(process)


def _describe(scope: sentry_sdk.Scope, job: Record, attempt: int) -> None:
    scope.set_transaction_name(job.name, source="task")
    scope.set_tags({"job.name": job.name, "job.queue": job.queue, "job.id": job.id})
    facts = {"id": job.id, "attempt": attempt, "tags": list(job.tags)}
    facts |= {"correlation_id": job.correlation_id, "carried": public_context(job)}
    scope.set_context("job", facts)


@contextmanager
def _own_scope(app: App, context: Context) -> Iterator[None]:
    """What one job tells Sentry must not show in the events of the next."""
    if not sentry_sdk.get_client().is_active():
        yield
        return
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        _describe(scope, context.record, context.attempt)
        # The failure of a bulk call is not yet that of any of its jobs.
        if context.on_error is None and not context.record.encrypted and not context.others:
            context.on_error = partial(_report_raised, app, scope)
        yield


def _report_raised(
    app: App, scope: sentry_sdk.Scope, error: BaseException, outcome: Outcome
) -> None:
    context = current()
    if context.durable is not None:
        outcome = context.durable.ending or outcome  # a step may have chosen how the run ends
    if outcome.ending is not Ending.FAILED or outcome.error is None or outcome.error.type in _STOPS:
        return
    record = context.record
    retry = options.retry_policy(app.registry[record.name].options, app.defaults)
    if not outcome.final and retry.has_tries(replace(record, failures=record.failures + 1)):
        return
    try:
        event, hint = event_from_exception(error, mechanism=MECHANISM.copy(), **_client_options())
        event["transaction"] = record.name
        sentry_sdk.capture_event(event, hint, scope=scope)
    except Exception:
        log.exception("Cannot report the failure of %s to Sentry", record.name)
    else:
        outcome.error = replace(outcome.error, reported=True)


def _client_options() -> dict[str, Any]:
    """Before version 3 they must be passed, or a choice such as to hide variables is ignored."""
    takes_them = "client_options" in signature(event_from_exception).parameters
    return {"client_options": sentry_sdk.get_client().options} if takes_them else {}


def _report_stored(failed: Event) -> None:
    info = failed.job
    if info is None or not sentry_sdk.get_client().is_active():
        return
    if (info.record.error and info.record.error.reported) or (error := info.public_error) is None:
        return
    frames = [
        {"abs_path": path, "filename": path, "lineno": int(line), "function": function}
        | ({"context_line": code} if code else {})
        for path, line, function, code in _FRAME.findall(error.traceback.split(_TRACEBACK)[-1])
    ]
    exception = {"type": error.type, "value": error.message, "mechanism": MECHANISM.copy()}
    event: Any = {"level": "error", "transaction": info.name, "exception": {"values": [exception]}}
    if frames:
        exception["stacktrace"] = {"frames": frames}
    else:  # with no stack, Sentry would group the crashes of all jobs
        event["fingerprint"] = ["jobkeel", info.name, error.type]
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()  # here they are the worker's lines about other jobs
        _describe(scope, info.record, info.record.runs)
        sentry_sdk.capture_event(event)
