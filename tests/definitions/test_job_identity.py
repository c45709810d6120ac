"""Two callables never become one job, and a job travels between processes by reference."""

import copy
import functools
import importlib.util
import multiprocessing
import pickle
from pathlib import Path

import pytest

import jobkeel
from jobkeel import App, ConfigurationError, JobFailed, MissingExtra, Release, ResultTimeout
from jobkeel.model.signature import UnknownFields


class Mailer:
    def send(self, to) -> None: ...

    def __call__(self, to) -> None: ...

    @classmethod
    def flush(cls, to) -> None: ...


class Subclass(Mailer):
    pass


def make():
    def send(to) -> None: ...

    return send


def twice(to) -> None: ...


first_of_two = twice


def twice(to) -> None: ...


PAIRS = {
    "bound methods": (Mailer().send, Mailer().send),
    "class methods": (Mailer.flush, Subclass.flush),
    "factory": (make(), make()),
    "lambdas": (lambda to: 1, lambda to: 2),
    "one name": (first_of_two, twice),
    "decorated twice": (functools.lru_cache(twice), functools.lru_cache(twice)),
    "partials": (functools.partial(twice, 1), functools.partial(twice, 2)),
    "objects": (Mailer(), Mailer()),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_two_callables_cannot_share_a_name(kind):
    app, (first, second) = App("sync://"), PAIRS[kind]
    app.job(first, name="send")
    app.job(first, name="send")
    app.job(first, name="send again")
    with pytest.raises(ConfigurationError, match="Two jobs"):
        app.job(second, name="send")
    if hasattr(first, "__name__"):
        app.on_failure(first)
        app.on_failure(first)
        with pytest.raises(ConfigurationError, match="Two jobs"):
            app.on_failure(second)


def test_a_module_that_runs_again_keeps_its_jobs_and_hooks(monkeypatch):
    app = App("sync://")
    monkeypatch.setattr(jobkeel, "App", lambda: app)  # as if the App were in another module
    path = Path(__file__).parent / "apps" / "reloaded.py"
    spec = importlib.util.spec_from_file_location("reloaded", path)
    first, second = (importlib.util.module_from_spec(spec) for _ in range(2))
    for module in (first, first, second):
        spec.loader.exec_module(module)
    with pytest.raises(JobFailed):
        first.pay.enqueue()
    assert (first.heard, second.heard) == ([], ["own", "all"])
    assert app.registry["reloaded.send"] is second.send


@pytest.mark.backends("sqlite")
def test_a_job_can_be_given_to_a_process_pool(project):
    jobs = project.load("definitions/apps/squares")
    methods = {"fork", "spawn"} & set(multiprocessing.get_all_start_methods())
    handles = [jobs.in_a_pool.enqueue(method) for method in methods]
    declined = jobs.decline.enqueue(7)
    project.worker()
    assert [handle.result(timeout=60) for handle in handles] == [[4, 9, 8]] * len(methods)
    assert copy.copy(jobs.square) is copy.deepcopy(jobs.square) is jobs.square
    with pytest.raises(JobFailed) as caught:
        declined.result(timeout=60)
    assert pickle.loads(pickle.dumps(caught.value)).info.args == {"sale": 7}
    assert pickle.loads(pickle.dumps(jobs.app.registry)) is jobs.app.registry


def test_a_job_that_no_module_holds_says_why_it_cannot_be_pickled():
    job = App("sync://").job(lambda: 1 / 0, name="divide", tries=1)
    with pytest.raises(pickle.PicklingError, match="top level"):
        pickle.dumps(job)
    with pytest.raises(JobFailed) as caught:
        job.enqueue()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    "error",
    [MissingExtra("CSV", "csv"), Release(5), ResultTimeout("late"), UnknownFields("job", ["a.b"])],
)
def test_an_error_survives_pickling(error):
    loaded = pickle.loads(pickle.dumps(error))
    assert (type(loaded), str(loaded), vars(loaded)) == (type(error), str(error), vars(error))
