"""Jobs for the features that a run's start and end cannot show, and what a producer does with them.

Each use of one is a case. Its name is carried as context, and is in all that is written down.
"""

import asyncio
import os
import time
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from pathlib import Path

from jobkeel import Breaker, Concurrency, Debounce, Fail, Release, Retry, Skip, WrongState, current
from tests.chaos import journal
from tests.chaos.terms import SIDE

PREFIX = "feature."
SECRET, PERSONAL = "a secret of ", "personal data of "
QUIET, DELAY, PAUSE, LONG = 0.6, 1.0, 1.5, 3.0  # seconds
ADDED = 3  # members, by a batch's first
WAYS_TO_END = ("release", "retry", "skip", "timeout", "expire")
# A failover may undo a saved step or an alert, and the account of lost writes covers only jobs.
KEEPS_WRITES = "sentinel" not in os.environ.get("JOBKEEL_URL", "").partition("://")[0]
carried: ContextVar[str] = ContextVar("case")


def ran(case, **facts):
    job = current()
    which = {"job": job.id, "attempt": job.attempt, "context": carried.get(None)}
    journal.write("ran", case=case, **which, **facts)


@contextmanager
def skip_on_lookup_error(job):
    try:
        yield
    except LookupError:
        raise Skip("a middleware chose this") from None


def note_alert(alert):
    subject = f"{alert.kind} of {alert.queue} on {alert.connection}"
    journal.write("alert", alert=alert.id, subject=subject, recovered=alert.recovered)


def define(app):
    app.carry(carried)
    if KEEPS_WRITES:
        app.on_alert(wait=LONG, failures=0.01, min_failures=3)(note_alert)
    if SIDE in app.targets:
        app.route(PREFIX + "routed", connection=SIDE)

    @app.on("succeeded")
    def note_success(event):
        if event.job.name == PREFIX + "simple":
            journal.write("heard", case=event.job.args["case"], job=event.job.id)

    def job(**options):
        return lambda function: app.job(name=PREFIX + function.__name__, **options)(function)

    @job()
    def simple(case: str) -> int:
        ran(case)
        return 1

    @job(debounce=Debounce("{case}", wait=QUIET))
    def debounced(case: str, revision: int) -> None:
        ran(case, revision=revision)

    # A worker tells a breaker of a failure just after storing it, so the retry must not be instant.
    @job(limits=[Breaker("breaker:{case}", failures=2, cooldown=LONG)], backoff=[0.05, LONG / 2])
    def tripping(case: str) -> None:
        ran(case)
        if current().attempt <= 2:
            raise ValueError("the first two runs fail")

    @job(encrypt=True, unique="{secret}")
    def sealed(case: str, secret: str, fails: bool) -> str:
        ran(case, secret=secret)
        current().progress(0.5, secret)
        if fails:
            raise Fail(secret)
        return secret

    @sealed.on_failure
    @job()
    def hook(failed) -> None:
        ran(failed.args["case"], secret=failed.error.message)

    @job()
    async def lasting(case: str) -> None:
        ran(case)
        await asyncio.sleep(LONG)

    @job(limits=[Concurrency("paused:{case}", 2)])
    def held(case: str) -> None:
        ran(case)

    @job(tries=2, timeout=0.3, fail_on_timeout=True, middleware=[skip_on_lookup_error])
    async def ending(case: str, way: str) -> None:
        ran(case)
        if way == "skip":
            raise LookupError
        if way == "timeout":
            await asyncio.Event().wait()
        if current().attempt == 1:
            raise (Release if way == "release" else Retry)(DELAY)

    @job()
    def growing(case: str) -> int:
        ran(case)
        current().batch.add(simple.bind(case) for _ in range(ADDED))
        return 1

    @job()
    def adding_up(case: str) -> None:
        ran(case, total=sum(filter(None, current().batch.results())))

    @job(unique="{data}")
    def personal(case: str, data: str) -> str:
        ran(case)
        return data

    @job()
    def routed(case: str) -> None:
        ran(case, connection=current().connection)


class Cases:
    """Each kind of case is a method, which returns the facts that the checker needs."""

    KINDS = (
        *("debounce", "breaker", "encrypt", "cancel", "revive"),
        *("pause", "end", "grow", "erase", "route"),
    )

    def __init__(self, app, names, random):
        self._app, self._names, self._random = app, names, random
        self._left = []

    def next(self):
        """Every kind comes once before any comes again."""
        self._left = self._left or self._random.sample(self.KINDS, len(self.KINDS))
        copy_context().run(self._run, self._left.pop(), next(self._names))

    def _run(self, kind, case):
        carried.set(case)
        journal.write("offer", case=case, kind=kind)
        with suppress(WrongState):  # the job had ended before the order came
            if (facts := getattr(self, "_" + kind)(case)) is not None:
                journal.write("accepted", case=case, **facts)

    def _call(self, name, case, **arguments):
        return self._app.call(PREFIX + name, case=case, **arguments)

    def _debounce(self, case):
        for revision in range(3):
            began = time.monotonic()
            self._call("debounced", case, revision=revision).enqueue()
            journal.write("called", case=case, began=began)
        return {}

    def _breaker(self, case):
        self._call("tripping", case).enqueue(priority=1)
        return {}

    def _encrypt(self, case):
        fails = self._random.random() < 0.5
        self._call("sealed", case, secret=SECRET + case, fails=fails).enqueue(queue="sealed")
        return {"fails": fails}

    def _cancel(self, case):
        handle = self._call("lasting", case).enqueue(priority=1)
        time.sleep(self._random.uniform(0, 0.1))  # so that some are running, and some are not
        handle.cancel()
        return {}

    def _revive(self, case):
        handle = self._call("simple", case).enqueue(delay=LONG)
        handle.cancel()
        self._app.retry(handle.id)
        with suppress(WrongState):
            self._app.run_now(handle.id)
        return {}

    def _pause(self, case):
        if self._random.random() < 0.5:
            self._app.pause(limit=f"paused:{case}", duration=PAUSE)
            self._call("held", case).enqueue()
        else:
            queue = f"paused-{self._random.randrange(20)}"
            self._app.pause(queue, duration=PAUSE)
            self._call("simple", case).enqueue(queue=queue)
        return {}

    def _end(self, case):
        way = self._random.choice(WAYS_TO_END)
        options = {"delay": 0.5, "expires": 0.1} if way == "expire" else {}
        self._call("ending", case, way=way).enqueue(**options)
        return {"way": way}

    def _grow(self, case):
        first, last = self._call("growing", case), self._call("adding_up", case)
        self._app.batch([first], finally_=last).enqueue()
        return {}

    def _route(self, case):
        self._app.chain(self._call("routed", case), self._call("routed", case)).enqueue()
        return {"connection": SIDE if SIDE in self._app.targets else "default"}

    def _erase(self, case):
        """An erase searches the whole store, so all producers together give it little time."""
        turn, began = Path(os.environ["CHAOS_FOLDER"]) / "next-erase", time.time()
        if turn.exists() and turn.stat().st_mtime > began:
            return None
        turn.touch()
        os.utime(turn, (began, began + 10))
        for delay in (0, LONG):
            call = self._call("personal", case, data=f"{PERSONAL}{case}/{delay}")
            call.enqueue(delay=delay, tags=[f"{PERSONAL}{case}/"])
        self._app.erase(tag=f"{PERSONAL}{case}/")
        os.utime(turn, (began, began + 20 * (time.time() - began)))
        return {}
