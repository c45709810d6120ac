"""The API's documents, as OpenAPI describes them."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from jobkeel.handles.info import BatchInfo
from jobkeel.model import checks
from jobkeel.model.records import Ending, State
from jobkeel.web.problems import MEDIA_TYPE


class Error(BaseModel):
    type: str
    message: str
    traceback: str


class Attempt(BaseModel):
    number: int
    outcome: Ending
    worker: str
    started: datetime | None
    finished: datetime | None
    error: Error | None


class Job(BaseModel):
    id: str
    name: str
    queue: str
    connection: str
    priority: int
    state: State
    tags: list[str]
    worker: str | None
    created: datetime
    due: datetime | None
    started: datetime | None
    finished: datetime | None
    progress: float | None
    progress_message: str | None
    waiting_for: str | None
    batch_id: str | None
    chain_id: str | None
    parent_id: str | None
    correlation_id: str | None
    args: Any
    context: Any
    result: Any
    error: Error | None
    attempts: list[Attempt]


class Step(BaseModel):
    number: int
    kind: Literal["step", "sleep", "signal", "child"]
    name: str
    state: State
    child_id: str | None
    started: datetime | None
    finished: datetime | None
    until: datetime | None = Field(description="A sleep's end, or a signal's timeout")
    result: Any
    error: Error | None


class StepPage(BaseModel):
    items: list[Step]
    next_cursor: str | None


class DeletedJob(BaseModel):
    """A job that was deleted while its idempotency key is still remembered."""

    id: str
    state: Literal["deleted"]


class JobPage(BaseModel):
    items: list[Job]
    next_cursor: str | None = Field(description="A search's page may be empty and still have one")
    unsearched: int = Field(0, description="In a search: encrypted jobs that it passed over")


class Erasure(BaseModel):
    """The filters of a listing. At least one is needed."""

    model_config = ConfigDict(extra="forbid")

    state: State | None = None
    queue: str | None = None
    name: str | None = None
    tag: str | None = None
    batch: str | None = None
    chain: str | None = None
    parent: str | None = None
    args: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    correlation_id: str | None = None
    text: str | None = None


class Erased(BaseModel):
    erased: int


class BatchPage(BaseModel):
    items: list[BatchInfo]
    next_cursor: str | None


class Queue(BaseModel):
    name: str
    counts: dict[State, int]
    wait: float | None = Field(description="Seconds; null when no job is ready")
    paused: bool
    workers: int


class Queues(BaseModel):
    items: list[Queue]


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    started: datetime
    renewed: datetime
    queues: list[str] = Field(description="Empty for all")
    processes: int
    slots: int
    running: int
    completed: int
    stopping: bool


class Workers(BaseModel):
    items: list[Worker]


class Schedule(BaseModel):
    name: str
    timetable: str
    missed: str
    last_run: datetime | None
    next_run: datetime | None


class Schedules(BaseModel):
    items: list[Schedule]


class Enqueued(BaseModel):
    id: str
    duplicate: bool = Field(description="Nothing was enqueued, as that job has the same key")


PROBLEM = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        "type": {"type": "string"},
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "detail": {"type": "string"},
    },
}
NEW_JOB = {
    "type": "object",
    "required": ["name"],
    "additionalProperties": False,
    "properties": {
        "name": {"type": "string", "description": "A job that has http=True"},
        "args": {"type": "object", "description": "By name"},
        "delay": {"type": ["number", "null"], "minimum": 0, "maximum": checks.LONGEST},
        "tags": {"type": "array", "items": {"type": "string"}},
        "fair_weight": {"type": ["number", "null"], "minimum": 0.001, "maximum": 1000},
        "context": {"type": "object", "description": "Variables that the App carries, by name"},
    },
    "examples": [{"name": "noop", "args": {}}],
}
_LINE = {"type": "string", "description": "The number of a physical line"}
NEW_IMPORT = {
    "type": "object",
    "required": ["file"],
    "properties": {
        "file": {"type": "string", "format": "binary"},
        "delimiter": {"type": "string", "maxLength": 1},
        "encoding": {"type": "string"},
        "decimal_mark": {"enum": [".", ",", ""]},
        "date_order": {"enum": ["dmy", "mdy", "ymd", ""]},
        "header_line": _LINE,
        "first_line": _LINE,
        "last_line": _LINE,
    },
}
_REASONS = {
    400: "The request cannot be parsed",
    401: "No valid token",
    403: "Not allowed",
    404: "Not found",
    409: "In the wrong state",
    413: "Too large",
    422: "A value is wrong",
    429: "Above the rate limit",
    501: "The server is not set up for this",
    503: "Try again after Retry-After seconds",
}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": _REASONS[status], "content": content} for status in statuses}


COMMON = refusals(401, 403, 422, 503)


def action(model: type) -> dict[str, Any]:
    """The description of a route that acts on one thing, and answers with it."""
    return {"status_code": 202, "response_model": model, "responses": refusals(404, 409)}


def body(media_type: str, schema: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema}}}}


def complete(generate: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Add what FastAPI cannot see, as it happens outside the routes."""
    document = generate()
    document["components"]["schemas"]["Problem"] = PROBLEM
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return document
