"""The app's functions that a failure needs: its backoff function and its hooks' key functions.

They run in threads of their own before the outcome is written, so a slow one delays only its job.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock, Thread
from time import monotonic
from typing import Any

from msgspec.structs import replace

from jobkeel.definitions.options import BackoffFunction, JobOptions, several
from jobkeel.model.records import Ending, Record
from jobkeel.policy.retry import Retry, default_backoff
from jobkeel.policy.unit_of_work import HooksFor
from jobkeel.worker.services.threads import Services
from jobkeel.worker.shared.connection_state import ClaimedJob

PATIENCE = 10.0
PATIENCE_AFTER_SIGNAL = 2.0  # shorter than the time that a stopping worker has for its last writes
LOOK_INTERVAL = 0.2
MOST_THREADS = 64  # for one job name, as a call that never returns keeps its thread
_FAILURES = (Ending.FAILED, Ending.TIMED_OUT)
_MAY_FAIL_THE_JOB = (*_FAILURES, Ending.RELEASED, Ending.CRASHED)


@dataclass
class _Request:
    """What one job needs. `delay` and `hooks` start as the defaults, in case no answer comes."""

    job: ClaimedJob
    asked: float
    needs_delay: bool
    needs_hooks: bool
    delay: float
    hooks: Sequence[Record | str]
    is_over: bool = False


class FailureFunctions:
    """For one connection's writer."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._requests: dict[ClaimedJob, _Request] = {}  # until the outcome is written
        self._waiting: list[_Request] = []
        self._lock = Lock()
        # Under the lock, by job name
        self._unstarted: defaultdict[str, deque[_Request]] = defaultdict(deque)
        self._threads: Counter[str] = Counter()

    @property
    def next_look(self) -> float | None:
        """How long the writer may sleep."""
        return LOOK_INTERVAL if self._waiting else None

    def writable(self, jobs: list[ClaimedJob]) -> list[ClaimedJob]:
        """Hold back the jobs that need a function, and add those whose wait is over."""
        asking = {
            job: request
            for job in jobs
            if job.outcome is not None
            and job.outcome.ending in _MAY_FAIL_THE_JOB
            and job not in self._requests
            and (request := self._request_for(job))
        }
        if not asking and not self._waiting:
            return jobs
        self._requests |= asking
        self._waiting += asking.values()
        for request in asking.values():
            self._start(request)
        self._give_up_on_the_late()
        answered = dict.fromkeys(request.job for request in self._waiting if request.is_over)
        self._waiting = [request for request in self._waiting if request.job not in answered]
        return [*(job for job in jobs if job not in asking), *answered]

    def retry(self, job: ClaimedJob) -> Retry:
        """The job's retry policy, with its backoff function's answer in place of the function."""
        if (request := self._requests.get(job)) is None or not request.needs_delay:
            return job.stats.retry
        return replace(job.stats.retry, backoff=lambda _: request.delay)

    def hooks_for(self, usual: HooksFor) -> HooksFor:
        made = {r.job.record.id: r.hooks for r in self._requests.values() if r.needs_hooks}
        return (lambda job: made[job.id] if job.id in made else usual(job)) if made else usual

    def forget(self, jobs: list[ClaimedJob], unwritten: set[ClaimedJob]) -> None:
        if self._requests:
            for job in set(jobs) - unwritten:
                self._requests.pop(job, None)

    def _request_for(self, job: ClaimedJob) -> _Request | None:
        record, registry = job.record, self._services.worker.app.registry
        needs_delay = isinstance(job.stats.retry.backoff, BackoffFunction) and _may_retry(job)
        names = registry[record.name].hooks
        needs_hooks = any(_has_key_function(registry[name].options) for name in names)
        if not needs_delay and not needs_hooks:
            return None
        delay = default_backoff(record.failures + 1)
        return _Request(job, monotonic(), needs_delay, needs_hooks, delay, names)

    def _start(self, request: _Request) -> None:
        name = request.job.record.name
        with self._lock:
            line = self._unstarted[name]
            while line and line[0].is_over:  # given up on, as all threads are stuck
                line.popleft()
            line.append(request)
            if self._threads[name] >= MOST_THREADS:
                return
            self._threads[name] += 1
        try:
            Thread(target=self._serve, args=(name,), name="jobkeel-function", daemon=True).start()
        except RuntimeError as error:  # the system allows no more threads
            self._services.report(error, f"Cannot start a thread for a function of {name}.")
            with self._lock:
                self._threads[name] -= 1

    def _serve(self, name: str) -> None:
        while True:
            with self._lock:
                if not self._unstarted[name]:
                    self._threads[name] -= 1
                    return
                request = self._unstarted[name].popleft()
            if not request.is_over:
                self._answer(request)

    def _answer(self, request: _Request) -> None:
        job = request.job
        try:
            if request.needs_delay:
                request.delay = job.stats.retry.backoff(job.record.failures + 1)
            if request.needs_hooks:
                request.hooks = self._services.worker.app.registry.hook_drafts(job.record)
        except BaseException as error:
            cause = f"A key function of a failure hook of {job.record.name} failed"
            self._services.report(error, f"{cause}, so its hooks are queued without their options.")
        request.is_over = True
        self._services.state.to_write.set()

    def _give_up_on_the_late(self) -> None:
        is_hurried = self._services.worker.stop_reason == "signal"
        patience = PATIENCE_AFTER_SIGNAL if is_hurried else PATIENCE
        for request in self._waiting:
            if not request.is_over and monotonic() - request.asked > patience:
                request.is_over = True
                name = request.job.record.name
                self._services.warn(
                    f"functions of {name}",
                    f"The backoff function of {name}, or a key function of its hooks, gave no "
                    f"answer in {patience:g} s. The job goes on without it.",
                )


def _may_retry(job: ClaimedJob) -> bool:
    outcome, retry = job.outcome, job.stats.retry
    if outcome is None or outcome.final or outcome.ending not in _FAILURES:
        return False
    if outcome.ending is Ending.TIMED_OUT and retry.fail_on_timeout:
        return False
    return retry.has_tries(replace(job.record, failures=job.record.failures + 1))


def _has_key_function(options: JobOptions[Any]) -> bool:
    keyed = [options.get("debounce"), *several(options.get("limits", ()))]
    return callable(options.get("unique")) or any(callable(each.key) for each in keyed if each)
