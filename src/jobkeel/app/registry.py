"""The jobs, hooks and routes that an App knows."""

import inspect
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

from jobkeel.app.context import current
from jobkeel.app.job import AsyncJob, Job
from jobkeel.app.naming import default_name
from jobkeel.app.options import JobOptions, several
from jobkeel.errors import ConfigurationError
from jobkeel.model.lanes import ReadyLane

if TYPE_CHECKING:
    from jobkeel.app.application import App

AnyJob = Job[..., Any]


class Route(NamedTuple):
    queue: str | None = None
    connection: str | None = None


class Registry:
    def __init__(self) -> None:
        self.by_name: dict[str, AnyJob] = {}  # aliases too
        self.built_in: set[str] = set()
        self.hooks: list[str] = []  # for every job
        self.get = self.by_name.get
        self._hook_names: dict[object, str] = {}
        self._routes: dict[str, Route] = {}

    def __getitem__(self, name: str) -> AnyJob:
        return self.by_name[name]

    def __iter__(self) -> Iterator[AnyJob]:
        return iter(dict.fromkeys(self.by_name.values()))

    def add(self, app: "App", function: Callable[..., Any], options: JobOptions) -> AnyJob:
        if not callable(function) or not hasattr(function, "__name__"):
            raise ConfigurationError(
                f"@app.job goes on a function, and its options have names; got {function!r}"
            )
        job: AnyJob = (AsyncJob if inspect.iscoroutinefunction(function) else Job)(
            app, function, options
        )
        names = _names(job)
        for name in names:
            other = self.get(name)
            if other and name not in self.built_in and not _is_reloaded(other.function, function):
                raise ConfigurationError(f"Two jobs are named {name!r}. Give one another name=")
        self._check_limits(job)
        self.built_in.difference_update(names)
        self.by_name.update(dict.fromkeys(names, job))
        return job

    def _check_limits(self, job: AnyJob) -> None:
        if not job.limits:
            return
        known = {
            (limit.kind, limit.key): (limit, other.name)
            for other in reversed(list(self))
            if other.name != job.name  # its own earlier definition is being replaced
            for limit in other.limits
        }
        for limit in job.limits:
            first, owner = known.setdefault((limit.kind, limit.key), (limit, job.name))
            if first.settings() != limit.settings():
                raise ConfigurationError(
                    f"{job.name}: the limit key {limit.key!r} has two settings: {limit} here and "
                    f"{first} on {owner}. Make them equal, or use another key"
                )

    def add_hook(self, app: "App", hook: Callable[..., Any]) -> str:
        """Make a job of a function that takes a failed job's info, and return its name."""
        if hook in self._hook_names:
            return self._hook_names[hook]
        function = hook.function if isinstance(hook, Job) else hook
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise ConfigurationError(
                f"The failure hook {function.__name__} must take one argument, a JobInfo"
            ) from None

        direct: AnyJob = Job(app, function, {})  # it fills in `Depends`

        def run() -> None:
            direct(current().failure)

        async def arun() -> None:
            await direct(current().failure)

        options: JobOptions = {"name": default_name(function)}
        if isinstance(hook, Job):
            options = {**hook.options, "name": hook.name}
            for name in _names(hook):
                del self.by_name[name]
        job = self.add(app, arun if inspect.iscoroutinefunction(function) else run, options)
        job.is_hook = True
        return self._hook_names.setdefault(hook, job.name)

    def able_to_run(self, lane: ReadyLane) -> AnyJob | None:
        job = self.get(lane.name)
        return job if job and job.accepts(lane.parameters) else None

    def add_route(self, pattern: str, route: Route) -> None:
        self._routes.pop(pattern, None)
        self._routes[pattern] = route
        self.forget_templates()

    def route_for(self, name: str) -> Route:
        """For the queue and the connection each: the job's own route, else the latest glob."""
        globs = [route for glob, route in reversed(self._routes.items()) if fnmatchcase(name, glob)]
        routes = [self._routes.get(name, Route()), *globs]
        return Route(*(next(filter(None, choices), None) for choices in zip(*routes, strict=True)))

    def forget_templates(self) -> None:
        for job in self:
            job.forget_template()


def _names(job: AnyJob) -> list[str]:
    return list(dict.fromkeys([job.name, *several(job.options.get("aliases", ()))]))


def _is_reloaded(old: Callable[..., Any], new: Callable[..., Any]) -> bool:
    """Whether a module ran again, as opposed to a factory making a second job of one name."""
    is_same_place = default_name(old) == default_name(new) and old.__qualname__ == new.__qualname__
    return is_same_place and "<" not in new.__qualname__
