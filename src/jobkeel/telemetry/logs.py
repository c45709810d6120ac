"""The worker's log: one line for each event, for people or as JSON."""

import logging
import sys
import time
from datetime import UTC, datetime
from typing import Any

from msgspec import json

from jobkeel.app.context import running
from jobkeel.app.info import JobInfo
from jobkeel.model.records import Record

log = logging.getLogger("jobkeel")
_LEVELS = {"failed": logging.ERROR, "retrying": logging.WARNING, "rescued": logging.WARNING}
_COLOURS = {"succeeded": 32, "failed": 31, "retrying": 33, "rescued": 33}


def printable(text: str) -> str:
    """Users' text, with nothing in it that a terminal would act on."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def log_event(event: str, info: JobInfo) -> None:
    job = info.record
    fields: dict[str, Any] = {"event": event, **_identity(job), "attempt": job.runs}
    words = [f"{event:<11}", job.name, job.id]
    if job.attempts and (last := job.attempts[-1]).started is not None:
        fields["duration"] = last.finished - last.started
        words.append(duration(fields["duration"]))
    error = info.attempt_error if event == "rescued" else info.public_error
    if error is not None and event in ("failed", "retrying", "skipped", "rescued"):
        fields["error"], fields["traceback"] = str(error), error.traceback
        words.append(printable(error[:300]))
    if event in ("retrying", "released") and job.attempts:
        words.append(f"(again in {duration(max(0, job.due - job.attempts[-1].finished))})")
    log.log(_LEVELS.get(event, logging.INFO), "%s", "  ".join(words), extra={"jobkeel": fields})


def _identity(job: Record) -> dict[str, Any]:
    fields = {"job_id": job.id, "job_name": job.name, "queue": job.queue}
    return fields | ({"correlation_id": job.correlation_id} if job.correlation_id else {})


class TextFormatter(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if (context := running.get()) is not None:
            correlation = f" {context.correlation_id}" if context.correlation_id else ""
            text = f"{record.levelname.lower():<11}  [{context.id}{correlation}] {text}"
        event = getattr(record, "jobkeel", {}).get("event")
        if self._colour and event:
            text = text.replace(event, f"\x1b[{_COLOURS.get(event, 36)}m{event}\x1b[0m", 1)
        return f"{time.strftime('%H:%M:%S', time.localtime(record.created))}  {text}"


class JsonFormatter(logging.Formatter):
    """One JSON object a line. A job's own lines carry its id and its correlation id."""

    def format(self, record: logging.LogRecord) -> str:
        context = running.get()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _text(record.getMessage()),
            **(_identity(context.record) if context else {}),
            **getattr(record, "jobkeel", {}),
        }
        if record.exc_info:
            line["traceback"] = _text(self.formatException(record.exc_info))
        return json.encode(line).decode()


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def configure(log_format: str, *, quiet: bool) -> None:
    """Log to standard output. Logging that the app has set up itself keeps its own lines."""
    handler = logging.StreamHandler(sys.stdout)
    is_json = log_format == "json"
    handler.setFormatter(JsonFormatter() if is_json else TextFormatter(colour=sys.stdout.isatty()))
    level, root = logging.WARNING if quiet else logging.INFO, logging.getLogger()
    if not log.handlers:
        log.addHandler(handler)
        log.setLevel(level)
        log.propagate = False
    if not root.handlers:
        root.addHandler(handler)
        root.setLevel(level)
