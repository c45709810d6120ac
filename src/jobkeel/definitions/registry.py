"""The jobs, hooks and routes that an App knows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobkeel.definitions import calling, pickling, wrappers
from jobkeel.definitions.bulk import BulkJob
from jobkeel.definitions.identity import Definition, name_for
from jobkeel.definitions.job import AsyncJob, Job, Owner
from jobkeel.definitions.limits import DeclaredLimits
from jobkeel.definitions.options import JobOptions
from jobkeel.engine.connection import Connection
from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.handles.known import SignalSender
from jobkeel.model.carried import Carried
from jobkeel.model.checks import Duration
from jobkeel.model.lanes import ReadyLane
from jobkeel.model.records import Record
from jobkeel.model.signature import Signature
from jobkeel.policy import lifecycle

AnyJob = Job[..., Any]


class Route(NamedTuple):
    queue: str | None = None
    connection: str | None = None


class Registry:
    signals: SignalSender  # its App sets these two, for handles and snapshots
    connection: Callable[[str | None], Connection]

    def __init__(self) -> None:
        self.by_name: dict[str, AnyJob] = {}  # aliases too
        self.steps: dict[str, Signature] = {}  # to show their results with their types
        self.built_in: set[str] = set()
        self.hooks: list[str] = []  # for every job
        self.get = self.by_name.get
        self.limits = DeclaredLimits()
        self.carried = Carried()
        self.with_template: set[AnyJob] = set()  # the jobs that have a template to forget
        self._routes: dict[str, Route] = {}
        self._globs: dict[str, Route] = {}  # the routes that can match other names than their own

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it by reference, so that a `JobInfo` or a `JobFailed` can be pickled."""
        for job in self:
            if pickling.find_variable(job):
                return attrgetter("app.registry"), (job,)
        return Registry, ()

    def __getitem__(self, name: str) -> AnyJob:
        return self.by_name[name]

    def __iter__(self) -> Iterator[AnyJob]:
        return iter(dict.fromkeys(self.by_name.values()))

    def add(self, app: Owner, function: Callable[..., Any], options: JobOptions[Any]) -> AnyJob:
        function = _plain(function)
        return self._register(_make(app, function, options, Definition(function)))

    def add_bulk(
        self,
        app: Owner,
        function: Callable[..., Any],
        options: JobOptions[Any],
        size: int,
        wait: Duration,
    ) -> AnyJob:
        function = _plain(function)
        return self._register(BulkJob(app, function, options, Definition(function), size, wait))

    def _register(self, job: AnyJob) -> AnyJob:
        for name in job.names:
            other = self.get(name)
            if other and name not in self.built_in and not _may_replace(job, other):
                raise ConfigurationError(f"Two jobs are named {name!r}. Give one another name=")
        self.limits.add(job.name, job.limits, is_secret=job.encrypted)
        if replaced := self.get(job.name):
            job.own_hooks = replaced.own_hooks  # a module that did not run again may declare some
        self.built_in.difference_update(job.names)
        self.by_name.update(dict.fromkeys(job.names, job))
        return job

    def add_hook(self, app: Owner, hook: Callable[..., Any]) -> str:
        """Make a job of a function that takes a failed job's info, and return its name."""
        function = _plain(hook)
        options: JobOptions[Any] = {
            "name": hook.name if isinstance(hook, Job) else name_for(function)
        }
        try:
            wrappers.signature_of(function).bind(None)
        except TypeError:
            raise ConfigurationError(
                f"The failure hook {options['name']} must take one argument, a JobInfo"
            ) from None
        definition = Definition(function)
        known = self.get(options["name"])
        if known and known.is_hook and definition.has_function_of(known.definition):
            return known.name
        direct = _make(app, function, options, definition)  # it fills in `Depends`
        failure = app.runner.current_failure

        def run() -> None:
            calling.refuse_generator(direct.name, calling.finish(direct(failure())))

        async def arun() -> None:
            calling.refuse_generator(direct.name, await calling.afinish(direct(failure())))

        if isinstance(hook, Job):
            options = {**hook.options, **options}
            for name in hook.names:
                if self.get(name) is hook:
                    del self.by_name[name]
        job = _make(app, arun if direct.is_async else run, options, definition)
        job.is_hook = True
        return self._register(job).name

    def hook_drafts(self, failed: Record) -> Sequence[Record | str]:
        """The hooks to run: as declared now, or as stored if this process does not know the job."""
        if (job := self.get(failed.name)) is None:
            return failed.hooks
        drafts = []
        for hook in map(self.__getitem__, job.hooks):
            draft = replace(hook.template[0], args=lifecycle.NO_ARGUMENTS)
            if "queue" not in hook.options and self.route_for(hook.name).queue is None:
                draft.queue = failed.queue
            if hook.keys_use_context:
                self._add_keys_from_context(hook, draft, failed)
            else:
                hook.add_keys(draft, {})
            drafts.append(draft)
        return drafts

    def _add_keys_from_context(self, hook: AnyJob, draft: Record, failed: Record) -> None:
        """An error here would keep the failure from being stored, so the hook goes without."""
        with suppress(JobkeelError):
            values = dict.fromkeys(self.carried.variables) | self.carried.for_keys(failed.context)
            hook.make_keys(draft, values)
        if failed.encrypted:
            draft.limits = tuple(replace(limit, label="") for limit in draft.limits)

    def able_to_run(self, lane: ReadyLane) -> AnyJob | None:
        job = self.get(lane.name)
        return job if job and job.accepts(lane.parameters) else None

    def add_route(self, pattern: str, route: Route) -> None:
        self._routes[pattern] = route
        if set(pattern) & set("*?["):
            self._globs.pop(pattern, None)
            self._globs[pattern] = route
        self.forget_templates()

    def route_for(self, name: str) -> Route:
        """For the queue and the connection each: the job's own route, else the latest glob."""
        globs = [route for glob, route in reversed(self._globs.items()) if fnmatchcase(name, glob)]
        routes = [self._routes.get(name, Route()), *globs]
        return Route(*(next(filter(None, choices), None) for choices in zip(*routes, strict=True)))

    def forget_templates(self) -> None:
        while self.with_template:
            self.with_template.pop().forget_template()


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    if isinstance(function, Job):
        return function.function
    if isinstance(function, staticmethod):
        return function.__func__
    if not callable(function):
        raise ConfigurationError(
            f"@app.job goes on a function, and its options have names; got {function!r}"
        )
    return function


def _make(
    app: Owner, function: Callable[..., Any], options: JobOptions[Any], definition: Definition
) -> AnyJob:
    return (AsyncJob if wrappers.is_async(function) else Job)(app, function, options, definition)


def _may_replace(new: AnyJob, old: AnyJob) -> bool:
    if new.definition.has_function_of(old.definition):
        return new.is_hook == old.is_hook
    return new.definition.repeats(old.definition)
