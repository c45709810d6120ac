"""OpenTelemetry spans for enqueues and runs, by the conventions for messaging."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from msgspec import json
from opentelemetry import context as otel_context
from opentelemetry import propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from jobkeel.app.application import App
from jobkeel.engine.extension import Extension
from jobkeel.errors import Release, Skip
from jobkeel.model.carried import public_context
from jobkeel.model.plans import Plan, Submission
from jobkeel.model.records import Record
from jobkeel.runtime.context import Context
from jobkeel.runtime.failures import Stopped, Suspended, describe, leaves_of

FLUSH_PATIENCE = 0.5  # well within the time that a stopped job has before it is killed
_tracer = trace.get_tracer("jobkeel")


def install(app: App) -> None:
    if _process not in app.middleware:
        app.middleware.insert(0, _process)
        app.extensions.insert(0, Tracing())


class Tracing(Extension):
    @contextmanager
    def around_enqueue(self, submission: Submission) -> Iterator[None]:
        drafts = list(_drafts(submission.plans))
        attributes = _attributes("send", drafts)
        if len(drafts) == 1:
            attributes["messaging.message.id"] = drafts[0].id
        else:
            attributes["messaging.batch.message_count"] = len(drafts)
        with _span(SpanKind.PRODUCER, attributes, secret=any(draft.encrypted for draft in drafts)):
            _hand_on(drafts)
            yield

    def around_step(self, job: Record, step: str) -> AbstractContextManager[None]:
        attributes = {"jobkeel.job.name": job.name, "jobkeel.step.name": step}
        return _span(SpanKind.INTERNAL, attributes, secret=job.encrypted, name=f"step {step}")


@contextmanager
def _process(context: Context) -> Iterator[None]:
    job = context.record
    attributes = _attributes("process", [job])
    attributes |= {"messaging.message.id": job.id, "jobkeel.job.attempt": context.attempt}
    # The enqueue is the parent, not only a link, so that a request and its jobs are one trace.
    token = otel_context.attach(propagate.extract(job.trace or {}))
    sent = trace.get_current_span().get_span_context()
    links = [Link(sent)] if sent.is_valid else []
    try:
        with _span(SpanKind.CONSUMER, attributes, secret=job.encrypted, links=links):
            yield
            for addition in context.additions:
                _hand_on(_drafts(addition.plans))
    except Stopped:
        if not context.app.registry[job.name].is_async:  # its process is about to be killed
            _flush()
        raise
    finally:
        otel_context.detach(token)


def _drafts(plans: Iterable[Plan]) -> Iterator[Record]:
    for plan in plans:
        if isinstance(plan, Record):
            yield plan
        else:
            yield from _drafts([*plan.members, *plan.callbacks.values()])


def _hand_on(drafts: Iterable[Record]) -> None:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    for draft in drafts:
        draft.trace = carrier or None


def _attributes(operation: str, jobs: list[Record]) -> dict[str, Any]:
    """What holds for all of the jobs. Arguments, results and keys are never among it."""
    attributes: dict[str, Any] = {
        "messaging.system": "jobkeel",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }
    for key, values in (
        ("messaging.destination.name", {job.queue for job in jobs}),
        ("messaging.message.conversation_id", {job.correlation_id for job in jobs}),
        ("jobkeel.job.name", {job.name for job in jobs}),
    ):
        if len(values) == 1 and (value := values.pop()):
            attributes[key] = value
    if jobs and not any(job.encrypted for job in jobs):  # one enqueue's jobs share one context
        for name, carried in public_context(jobs[0]).items():
            is_simple = isinstance(carried, str | float) or (
                isinstance(carried, int) and abs(carried) < 2**63
            )
            attributes[f"jobkeel.context.{name}"] = (
                carried if is_simple else json.encode(carried).decode()
            )
    return attributes


@contextmanager
def _span(
    kind: SpanKind,
    attributes: dict[str, Any],
    *,
    secret: bool,
    links: Sequence[Link] = (),
    name: str = "",
) -> Iterator[None]:
    queue = attributes.get("messaging.destination.name", "")
    with _tracer.start_as_current_span(
        name or f"{attributes['messaging.operation.name']} {queue}".rstrip(),
        kind=kind,
        attributes=attributes,
        links=links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except (Release, Skip) as choice:
            outcome = "released" if isinstance(choice, Release) else "skipped"
            span.set_attribute("jobkeel.job.outcome", outcome)
            raise
        except BaseException as error:
            if any(isinstance(each, Suspended) for each in leaves_of(error)):
                span.set_attribute("jobkeel.job.outcome", "suspended")
            else:
                _record_failure(span, error, secret=secret)
            raise


def _record_failure(span: Span, error: BaseException, *, secret: bool) -> None:
    kind = type(error).__name__
    span.set_attribute("error.type", kind)
    if secret or not span.is_recording():
        span.set_status(StatusCode.ERROR)
        return
    described = describe(error, secret=False)
    span.set_status(StatusCode.ERROR, str(described))
    details = {"exception.message": described.message, "exception.stacktrace": described.traceback}
    span.add_event("exception", {"exception.type": kind, **details})


def _flush() -> None:
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        # The SDK's own timeout does not cover an exporter that hangs.
        thread = threading.Thread(target=flush, daemon=True)
        thread.start()
        thread.join(FLUSH_PATIENCE)
