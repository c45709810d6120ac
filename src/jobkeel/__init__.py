"""Durable, typed background jobs."""

from jobkeel.app.application import App
from jobkeel.client.alerts import Alert
from jobkeel.client.listeners import Event
from jobkeel.client.quotas import LimitInfo
from jobkeel.client.stored_schedules import StoredSchedule
from jobkeel.definitions.bulk import BulkJob
from jobkeel.definitions.call import Call
from jobkeel.definitions.job import AsyncJob, Job
from jobkeel.definitions.limits import Breaker, Concurrency, Debounce, Rate
from jobkeel.definitions.step import Step
from jobkeel.definitions.workflows import Batch, Chain
from jobkeel.errors import (
    BatchNotFound,
    ConfigurationError,
    Conflict,
    Fail,
    IncompleteSearch,
    InvalidArguments,
    InvalidResult,
    JobFailed,
    JobkeelError,
    JobNotFound,
    KeyReused,
    MissingExtra,
    Release,
    ResultTimeout,
    Retry,
    SchemaError,
    SignalTimeout,
    Skip,
    StepChanged,
    StepFailed,
    StoreError,
    StoreFull,
    StoreUnavailable,
    WrongState,
)
from jobkeel.handles.handles import BatchHandle, ChainHandle, Handle
from jobkeel.handles.info import AttemptInfo, BatchInfo, JobInfo
from jobkeel.handles.showing import ErrorInfo
from jobkeel.handles.steps import StepInfo
from jobkeel.model.records import State
from jobkeel.runtime.context import Context, current
from jobkeel.runtime.dependencies import Depends
from jobkeel.stores.protocol import Store

__all__ = [
    "Alert",
    "App",
    "AsyncJob",
    "AttemptInfo",
    "Batch",
    "BatchHandle",
    "BatchInfo",
    "BatchNotFound",
    "Breaker",
    "BulkJob",
    "Call",
    "Chain",
    "ChainHandle",
    "Concurrency",
    "ConfigurationError",
    "Conflict",
    "Context",
    "Debounce",
    "Depends",
    "ErrorInfo",
    "Event",
    "Fail",
    "Handle",
    "IncompleteSearch",
    "InvalidArguments",
    "InvalidResult",
    "Job",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "JobkeelError",
    "KeyReused",
    "LimitInfo",
    "MissingExtra",
    "Rate",
    "Release",
    "ResultTimeout",
    "Retry",
    "SchemaError",
    "SignalTimeout",
    "Skip",
    "State",
    "Step",
    "StepChanged",
    "StepFailed",
    "StepInfo",
    "Store",
    "StoreError",
    "StoreFull",
    "StoreUnavailable",
    "StoredSchedule",
    "WrongState",
    "current",
]
