"""Nothing that a job raises, returns or prints stops the worker or touches another job."""

import sys

from tests.faults.workload import (
    LONG_LEASE,
    about_processes,
    each_mode,
    outcomes,
    wait_for_count,
    write,
)
from tests.support.waiting import wait_until

RAISING = r"""
class Unprintable(Exception):
    def __str__(self):
        raise SystemExit

class Hollow(Release):
    def __init__(self):
        pass

ERRORS = {
    "SystemExit": lambda: SystemExit(0),
    "KeyboardInterrupt": KeyboardInterrupt,
    "GeneratorExit": GeneratorExit,
    "CancelledError": asyncio.CancelledError,
    "BaseException": BaseException,
    "MemoryError": MemoryError,
    "BaseExceptionGroup": lambda: BaseExceptionGroup("many", [SystemExit(), ValueError()]),
    "Unprintable": Unprintable,
    "ValueError": lambda: ValueError("\0 \ud800 \x1b[2J\n" * 500_000),
    "AttributeError": Hollow,
}

@both(tries=2, backoff=0)
def raising(name: str = "") -> str:
    started(name)
    raise ERRORS[name]()
"""


@about_processes
@each_mode
def test_any_exception_is_an_ordinary_failure(project, mode):
    jobs = mode.write(project, RAISING)
    handles = {name: mode.job(jobs, "raising").enqueue(name) for name in jobs.ERRORS}
    worker = project.worker(*mode.flags, **LONG_LEASE)
    for name, handle in handles.items():
        cause = "SystemExit" if name == "BaseExceptionGroup" else name
        assert project.wait_for_state(handle, "failed").error.type == cause
        assert outcomes(handle) == ["failed", "failed"]
    assert len({mark["pid"] for mark in project.marks("start")}) == 1
    assert "\x1b" not in worker.output


RETURNING = r"""
def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value

def cyclic():
    value = []
    value.append(value)
    return value

RESULTS = {
    "object": object,
    "too large": lambda: "x" * 2**21,
    "too deep": lambda: nested(5000),
    "cyclic": cyclic,
    "surrogate": lambda: "\ud800",
    "generator": lambda: (n for n in range(3)),
}

@app.job(backoff=0)
def returning(name: str):
    started(name)
    return RESULTS[name]()

@app.job
def awkward() -> str:
    raise Skip("\0 \ud800")

@app.job
def large() -> str:
    return "\0\n" * 100_000
"""


def test_a_result_that_cannot_be_stored_fails_its_job_without_a_rerun(project):
    jobs = write(project, RETURNING)
    handles = [jobs.returning.enqueue(name) for name in jobs.RESULTS]
    awkward, large = jobs.awkward.enqueue(), jobs.large.enqueue()
    project.worker(**LONG_LEASE)
    for handle in handles:
        assert project.wait_for_state(handle, "failed").error.type == "InvalidResult"
        assert outcomes(handle) == ["failed"]
    assert project.wait_for_state(awkward, "skipped").error.message.startswith("\0")
    assert large.result(30) == "\0\n" * 100_000


MEDDLING = r"""
import io, multiprocessing

def square(number):
    return number * number

@both(tries=1)
def meddling(name: str = "") -> str:
    started(name)
    if name == "prints":
        print('["R", 0]\n\0\ud800' * 1000)
        os.write(1, bytes(range(256)))
    elif name == "closes":
        io.TextIOWrapper(sys.stdout.buffer).close()
        sys.stdout.close()
        sys.stderr.close()
    elif name == "reads":
        return sys.stdin.read()
    elif name == "forks":
        if not (copy := os.fork()):
            return "the copy"
        return str(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))
    elif name == "forks and exits":
        if not (copy := os.fork()):
            sys.exit(3)
        return str(os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1]))
    elif name == "terminates its forks":
        for _ in range(30):
            if not (copy := os.fork()):
                time.sleep(120)
            os.kill(copy, signal.SIGTERM)
            os.waitpid(copy, 0)
    elif name == "pool":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return str(sum(pool.map(square, range(4))))
    elif name == "signals":
        os.killpg(0, signal.SIGTERM)
    elif name == "terminates":
        sleeper = subprocess.Popen(["sleep", "120"])
        sleeper.terminate()
        return str(sleeper.wait())
    print("after", name, file=sys.stderr if name == "last" else sys.stdout)
    return name
"""


@about_processes
@each_mode
def test_jobs_may_print_close_fork_and_signal(project, mode):
    meddling = mode.job(mode.write(project, MEDDLING), "meddling")
    worker = project.worker(*mode.flags, **LONG_LEASE)
    expected = {
        "reads": "",
        "forks": "0",
        "forks and exits": "3",
        "pool": "14",
        "terminates": "-15",
    }
    for name in ("prints", "closes", *expected, "terminates its forks", "signals", "last"):
        assert meddling.enqueue(name).result(60) == expected.get(name, name)
    assert len({mark["pid"] for mark in project.marks("start")}) == 1
    assert "after closes" in worker.output
    assert "after last" in worker.output


WRECKING = """
@app.job(tries=1)
def wrecking(how: str) -> None:
    os.closerange(3, 1000) if how == "closes" and current().attempt == 1 else None

@app.job
async def stops_the_loop() -> str:
    async def leave():
        sys.exit(1)
    asyncio.get_running_loop().stop()
    task = asyncio.create_task(leave())
    await asyncio.wait([task])
    return type(task.exception()).__name__
"""


@about_processes
def test_jobs_that_wreck_their_process_harm_no_other(project):
    jobs = write(project, WRECKING)
    closes, innocent = jobs.wrecking.enqueue("closes"), jobs.wrecking.enqueue("nothing")
    project.worker(**LONG_LEASE)
    assert jobs.stops_the_loop.enqueue().result(60) == "SystemExit"
    assert [closes.result(60), innocent.result(60)] == [None, None]
    assert outcomes(closes) == ["crashed", "succeeded"]
    assert outcomes(innocent) == ["succeeded"]


@about_processes
def test_jobs_flow_while_nobody_reads_the_workers_output(project):
    jobs = write(project)
    jobs.app.enqueue_many(jobs.quick.bind() for _ in range(2000))  # more lines than a pipe holds
    script = "import os, sys; os.dup2(pipe := os.pipe()[1], 1); os.set_inheritable(pipe - 1, True);"
    script += "os.execv(sys.executable, [sys.executable, '-m', 'jobkeel', 'work', '--processes=1'])"
    project.start(sys.executable, "-c", script)
    wait_for_count(project, "succeeded", 2000)
    assert jobs.quick.enqueue("more").result(30) == "more"


REFUSING = """
from jobkeel.errors import StoreError, StoreUnavailable

store = app.connection().store
commit = store.commit

def refusing(changes):
    results = [bytes(job.result) for _, job in changes.replaced]
    if b'"blocked"' in results and not (HERE / "released-blocked").exists():
        raise StoreUnavailable("not now")
    if b'"refused"' in results:
        raise StoreError("this value is not allowed")
    if b'"unlucky"' in results and not (HERE / "refused-once").exists():
        (HERE / "refused-once").touch()
        raise StoreError("read-only for a moment")
    commit(changes)

store.commit = refusing
"""


@about_processes
def test_an_outcome_that_the_store_refuses_blocks_no_other(project):
    jobs = write(project, REFUSING)
    project.worker(**LONG_LEASE)
    assert jobs.quick.enqueue("unlucky").result(60) == "unlucky"
    handles = jobs.app.enqueue_many(
        jobs.quick.bind("refused" if n == 30 else "") for n in range(60)
    )
    wait_for_count(project, "succeeded", 60)
    refused = wait_until(lambda: handles[30].info().error)
    assert refused.type == "UnstorableOutcome"
    assert "this value is not allowed" in refused
    assert outcomes(handles[30]) == ["failed"]


@about_processes
def test_a_worker_that_cannot_store_outcomes_reports_no_progress(project):
    jobs = write(project, REFUSING)
    handle = jobs.quick.enqueue("blocked")
    project.worker("--sleep", "0.05")
    wait_until(lambda: any(0 < w.polled < w.renewed - 1.5 for w in jobs.app.workers()))
    project.release("blocked")
    assert handle.result(30) == "blocked"
    wait_until(lambda: any(w.polled > w.renewed - 1 for w in jobs.app.workers()))
