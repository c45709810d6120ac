"""The worker's log: one line for each event, for people or as JSON."""

import copy
import logging
import os
import re
import sys
import sysconfig
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import json

from jobkeel.handles.info import JobInfo
from jobkeel.model.carried import public_context
from jobkeel.model.records import ErrorRecord, Record
from jobkeel.runtime.context import running
from jobkeel.wording import command, duration, printable

log = logging.getLogger("jobkeel")
_LEVELS = {"failed": logging.ERROR, "retrying": logging.WARNING, "rescued": logging.WARNING}
_COLOURS = {"succeeded": 32, "failed": 31, "retrying": 33, "rescued": 33}
_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+)', re.MULTILINE)
_JOBKEEL = f"{Path(__file__).parent.parent}{os.sep}"
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
_STANDARD = ("<", sysconfig.get_path("stdlib"))
# Attributes of a log record that are not `extra`. Uvicorn's copy with colours adds nothing.
_USUAL = {*vars(logging.makeLogRecord({})), "message", "asctime", "jobkeel", "color_message"}


def log_event(event: str, info: JobInfo) -> None:
    job = info.record
    fields: dict[str, Any] = {"event": event, **_identity(job), "attempt": job.runs}
    words = [f"{event:<11}", job.name, job.id, *_context_words(job)]
    if job.attempts and (last := job.attempts[-1]).started is not None:
        fields["duration"] = last.finished - last.started
        words.append(duration(fields["duration"]))
    error = info.attempt_error if event == "rescued" else info.public_error
    if error is not None and event in ("failed", "retrying", "skipped", "rescued"):
        fields["error"], fields["traceback"] = str(error), error.traceback
        words.append(printable(error[:300]))
        if event != "skipped" and (frames := _FRAME.findall(error.traceback)):
            words.append(printable("at {}:{}".format(*max(reversed(frames), key=_nearness))))
    if event in ("retrying", "released") and job.attempts:
        words.append(f"(again in {duration(max(0, job.due - job.attempts[-1].finished))})")
    elif event == "suspended":
        fields["waiting_for"] = reason = info.waiting_for
        words.append(printable(f"(waits for {reason})") if reason else "(goes on at once)")
    elif event == "failed":
        words.append(f"(see: {command('show')} {job.id})")
    log.log(_LEVELS.get(event, logging.INFO), "%s", "  ".join(words), extra={"jobkeel": fields})


def log_split(first: Record, count: int, error: ErrorRecord) -> None:
    """A bulk call failed as a whole. No job stores that error, so this is its only trace."""
    fields: dict[str, Any] = {"event": "split", **_identity(first), "items": count}
    fields["error"] = error.type if first.encrypted else f"{error.type}: {error.message}"
    if not first.encrypted:
        fields["traceback"] = error.traceback
    words = [f"{'split':<11}", first.name, first.id, *_context_words(first)]
    words += [printable(fields["error"][:300]), f"(its call's {count} items run again in halves)"]
    log.warning("%s", "  ".join(words), extra={"jobkeel": fields})


def _nearness(frame: tuple[str, str]) -> int:
    """How likely a frame is to be the user's. An app may itself be an installed package."""
    path = frame[0]
    if path.startswith(_JOBKEEL):
        return 0
    if path.startswith(_INSTALLED):
        return 2
    return 1 if path.startswith(_STANDARD) else 3


def _identity(job: Record) -> dict[str, Any]:
    fields: dict[str, Any] = {"job_id": job.id, "job_name": job.name, "queue": job.queue}
    if job.correlation_id:
        fields["correlation_id"] = job.correlation_id
    if context := public_context(job):
        fields["job_context"] = context
    if job.trace and (parent := job.trace.get("traceparent")):
        fields["trace_id"] = parent[3:35]
    return fields


def _context_words(job: Record) -> list[str]:
    return [printable(f"{name}={value}"[:100]) for name, value in public_context(job).items()]


def add_job_fields(record: logging.LogRecord) -> bool:
    """A filter, not a record factory: `extra={"job_id": ...}` raises if the attribute is there."""
    if (context := running.get()) is not None and context.id:
        for name, value in _identity(context.record).items():
            if getattr(record, name, None) is None:
                setattr(record, name, value)
    return True


def _tag() -> str:
    """What goes before a message of the job that is running, if one is."""
    if (context := running.get()) is None or not context.id:
        return ""
    words = (context.id, context.correlation_id, *_context_words(context.record))
    return printable(f"[{' '.join(filter(None, words))}] ")


class TextFormatter(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        text, event = super().format(record), getattr(record, "jobkeel", {}).get("event")
        if not text.isprintable():
            # Indented, so that no line of a message can pass for a line of the worker's.
            text = "\n  ".join(map(printable, text.expandtabs().rstrip("\n").split("\n")))
        if event is None and ((tag := _tag()) or record.levelno > logging.INFO):
            text = f"{record.levelname.lower():<11}  {tag}{text}"
        elif event and self._colour:
            text = text.replace(event, f"\x1b[{_COLOURS.get(event, 36)}m{event}\x1b[0m", 1)
        return f"{time.strftime('%H:%M:%S', time.localtime(record.created))}  {text}"


class TaggingFormatter(logging.Formatter):
    """An app's own format, with the job's id before the message."""

    def __init__(self, own: logging.Formatter) -> None:
        super().__init__()
        self._own = own

    def format(self, record: logging.LogRecord) -> str:
        if tag := _tag():
            record = copy.copy(record)  # other handlers get the same one
            record.msg, record.args = tag + record.getMessage(), None
        return self._own.format(record)


class JsonFormatter(logging.Formatter):
    """One JSON object a line. A job's own lines carry its id and its correlation id."""

    def format(self, record: logging.LogRecord) -> str:
        context, attributes = running.get(), vars(record)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _text(record.getMessage()),
            **(_identity(context.record) if context and context.id else {}),
            **getattr(record, "jobkeel", {}),
        }
        if record.exc_info:
            line["traceback"] = _text(self.formatException(record.exc_info))
        for name in attributes.keys() - _USUAL - line.keys():
            line[_text(str(name))] = _plain(attributes[name])
        return json.encode(line).decode()


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _plain(value: object) -> object:
    try:
        return json.decode(json.encode(value, enc_hook=str))
    except (TypeError, ValueError, RecursionError):
        return _text(str(value))


def configure(log_format: str, *, quiet: bool) -> None:
    """Log to standard output. The app keeps its levels and its handlers, which learn of jobs."""
    is_json = log_format == "json"
    for own in _handlers():
        _adopt(own, is_json=is_json)
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter() if is_json else TextFormatter(colour=sys.stdout.isatty()))
    level, root = logging.WARNING if quiet else logging.INFO, logging.getLogger()
    log.disabled = False  # by default, dictConfig disables every logger that it does not name
    if not log.handlers:
        # In place of propagation, which would print each line twice.
        log.handlers = [handler, *(own for own in root.handlers if not _is_console(own))]
        log.setLevel(max(log.level, level) if quiet else log.level or level)
        log.propagate = False
    if not root.handlers:
        root.addHandler(handler)
        if root.level == logging.WARNING:  # Python's default, so the app has not chosen one
            root.setLevel(level)


def _handlers() -> set[logging.Handler]:
    loggers = [logging.getLogger(), *logging.Logger.manager.loggerDict.values()]
    return {handler for logger in loggers for handler in getattr(logger, "handlers", ())}


def _is_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


def _adopt(handler: logging.Handler, *, is_json: bool) -> None:
    handler.addFilter(add_job_fields)
    own = handler.formatter or logging.Formatter()
    if type(own) is not logging.Formatter or not isinstance(handler, logging.StreamHandler):
        return  # it has a structure of its own, and can take the attributes
    if is_json and _is_console(handler):
        handler.setFormatter(JsonFormatter())
    elif "job_id" not in (own._fmt or ""):
        handler.setFormatter(TaggingFormatter(own))
