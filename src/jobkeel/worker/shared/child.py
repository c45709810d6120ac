"""The supervisor's side of one child: its process, its pipes, and the jobs that it was given."""

import os
import random
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from msgspec import DecodeError

from jobkeel import system
from jobkeel.model.lanes import ALONE_IN_PROCESS
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord
from jobkeel.worker import protocol
from jobkeel.worker.protocol import NEWS, Assign, Inbox, Message, Report, Setup, frame
from jobkeel.worker.shared.connection_state import ClaimedJob, Done
from jobkeel.worker.shared.job_stats import BYTE_TIME, CLAIM_AHEAD, START_WITHIN, JobStats

KILL_AFTER = 2.0  # seconds from an order to stop or exit until the kill
SIGNALS_ARRIVE_WITHIN = 1.5
START_ALLOWANCE = 0.5  # seconds in which a job that goes to a free slot must start
# Not "-m": multiprocessing in a job would import the main module again.
PROGRAM = "from jobkeel.worker.child.main import main; main({!r})"
Ended = tuple[ClaimedJob, Outcome]
SAMPLES = 32  # how many of the runs that a child reports at once are measured


class DoubtfulFailure(NamedTuple):
    """A failure that a shutdown may have caused, by killing the job's subprocess.

    A process manager signals a worker's processes in any order, so this waits for the signals.
    """

    child: "Child"
    job: ClaimedJob
    outcome: Outcome
    until: float

    def settle(self, now: float, *, worker_signalled: bool) -> Outcome | None:
        if worker_signalled and self.child.signalled:
            error = ErrorRecord("Interrupted", "the signal that stopped the worker reached it too")
            started, finished = self.outcome.started, self.outcome.finished
            return Outcome(Ending.INTERRUPTED, started, finished, error=error)
        return self.outcome if now >= self.until else None


class Child:
    def __init__(self, setup: Setup, done: Done, doubtful: list[DoubtfulFailure]) -> None:
        orders, self.orders = system.pipe(blocking_read=True, blocking_write=False)
        self.news, news = system.pipe(blocking_read=False, blocking_write=True)
        lifeline, self._lifeline = system.pipe(blocking_read=True, blocking_write=True)
        self._mark = os.urandom(8).hex()  # by which to find all processes that it starts
        command = [sys.executable, "-P", "-c", PROGRAM.format(self._mark)]
        try:
            self.process = system.start_child(command, [orders, news, lifeline])
        except OSError:
            self._close_pipes()
            raise
        finally:
            for end in (orders, news, lifeline):
                end.close()
        self.solo, self.slots = setup.mode == "solo", setup.slots
        self.jobs: dict[int, ClaimedJob] = {}  # by their number in this child, in order
        self.unsent = bytearray()
        self.ready = False  # it has imported the App
        self.retiring = False  # it gets no more jobs
        self.stalled = False  # it did not start a job in time, and has said nothing since
        self.hung_up = False  # its end of the news pipe has closed
        self.signalled = False  # a stop signal has reached it
        self.idle_since = monotonic()
        self._doubtful = doubtful
        self._in_doubt_until = 0.0
        self._done = done
        self._inbox = Inbox(NEWS)
        self._assigned = 0
        self._kill_at: float | None = None
        self._killed = self._killed_to_stop = self._winding_down = False
        self._stopped: list[Ended] = []  # stopped jobs whose threads or processes may live on
        self.send(setup)

    # What it can take

    @property
    def is_open(self) -> bool:
        return self.ready and not (self.retiring or self.stalled or self._kill_at)

    @property
    def free(self) -> int:
        return max(0, self.slots - len(self.jobs)) if self.is_open else 0

    def flowing(self, now: float) -> int:
        """How many of its slots are free, or will be very soon."""
        slow = (not job.quick or now - (job.began or now) > CLAIM_AHEAD for job in self.running())
        return self.slots - sum(slow) if self.is_open else 0

    def running(self) -> list[ClaimedJob]:
        if self.solo:
            return [next(iter(self.jobs.values()))] if self.jobs else []
        return [job for job in self.jobs.values() if job.began is not None]

    # Orders

    def send(self, message: Message) -> None:
        self.unsent += frame(message)
        self.write()

    def write(self) -> None:
        try:
            del self.unsent[: self.orders.write(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()  # it has died, which `read` will find out

    def assign(self, jobs: list[ClaimedJob], now: float) -> None:
        """Give it jobs of one connection."""
        source, was_idle = jobs[0].source, not self.jobs
        start_by = now + (START_WITHIN if self.solo and jobs[0].quick else START_ALLOWANCE)
        start_by = min(start_by, source.lease.safe_until)
        first, self._assigned = self._assigned, self._assigned + len(jobs)
        self.jobs.update(enumerate(jobs, first))
        records = [job.whole or job.record for job in jobs]
        for job in jobs:
            job.start_by, job.whole = start_by, None
        if self.solo and was_idle:
            jobs[0].began = now
        offset = source.connection.store_clock.offset
        assign = Assign(first, start_by, offset, source.connection.name, records)
        for number, job in enumerate(jobs, first):
            if job.others:
                assign.others[number] = [each.whole or each.record for each in job.others]
                for other in job.others:
                    other.whole = None
        self.send(assign)

    def stop(self, job: ClaimedJob, why: Ending) -> None:
        """Interrupt a running job, and kill the process unless the job ends cleanly."""
        if job.stop is None:
            job.stop = why
            self._kill_at = self._kill_at or monotonic() + KILL_AFTER
            self.send(protocol.Stop(next(n for n, held in self.jobs.items() if held is job)))

    def dismiss(self, now: float) -> None:
        """Let an idle child exit by itself, so that its clean-up code runs."""
        self.retiring = True
        may_yet_be_signalled = not self.signalled and now < self._in_doubt_until
        if not self.jobs and self._kill_at is None and not may_yet_be_signalled:
            self._kill_at = now + KILL_AFTER
            self.send(protocol.Exit())

    def wind_down(self, now: float) -> None:
        if not self._winding_down:
            self._winding_down = True
            self.send(protocol.WindDown())
        if self.ready:
            self.dismiss(now)
        else:
            self.kill()

    def kill(self) -> None:
        if not self._killed:
            self._killed = self.retiring = True
            self._killed_to_stop = bool(self._stopped) or any(j.stop for j in self.jobs.values())
            system.kill_tree(self.process.pid, reaped=self.process.returncode is not None)

    # News

    def read(self) -> int:
        """Handle the child's messages, and return their count: at least 1 if any bytes came."""
        try:
            data = self.news.read(1 << 20)
            messages = self._inbox.feed(data)
        except BlockingIOError:
            return 0
        except (OSError, DecodeError):  # only a job that writes to the pipe can garble it
            data, messages = b"", []
        if not data:
            self.hung_up = self.retiring = True
            return 0
        self.stalled, now = False, monotonic()
        ended: list[Ended] = []
        for message in messages:
            if not isinstance(message, Report):
                self._hear(message, now)
            elif job := self.jobs.pop(message.number, None):
                ended.append((job, message.outcome))
                if job.stop is not None:
                    self._hear_of_stopped(job, message)
                elif message.doubtful:
                    self._doubt(job, message.outcome)
                else:
                    self._done(job, message.outcome)
        _measure(ended)
        if not self.jobs:
            self.idle_since = now
        elif self.solo and (head := next(iter(self.jobs.values()))).began is None:
            head.began = now  # a solo child starts the next job as it reports the last
        return len(messages) or 1

    def _doubt(self, job: ClaimedJob, outcome: Outcome) -> None:
        self._in_doubt_until = monotonic() + SIGNALS_ARRIVE_WITHIN
        self._doubtful.append(DoubtfulFailure(self, job, outcome, self._in_doubt_until))

    def _hear(self, message: protocol.News, now: float) -> None:
        if isinstance(message, protocol.Ready):
            self.ready = True
        elif isinstance(message, protocol.Retiring):
            self.retiring = True
        elif isinstance(message, protocol.Signalled):
            self.signalled = True
        elif job := self.jobs.get(message.number):
            if isinstance(message, protocol.Progress):
                job.progress, job.progress_queued = message.progress, False
            elif isinstance(message, protocol.Started):
                job.began = now
            elif isinstance(message, protocol.Loading):
                job.record_loading(message.at, begins=message.begins)
            elif isinstance(message, protocol.Traceback):
                job.traceback = message.traceback
            elif job.stop is Ending.TIMED_OUT:  # the message is HeldUp
                job.stop, job.held_up = Ending.INTERRUPTED, True

    def _hear_of_stopped(self, job: ClaimedJob, report: Report) -> None:
        if not report.stopped:
            self._done(job, report.outcome)  # it ended before the order to stop came
        elif report.clean:
            self._done(job, _stop_outcome(job, report.outcome))
        else:
            self.retiring = True
            self._stopped.append((job, _stop_outcome(job, report.outcome)))
        if not self._stopped and not any(other.stop for other in self.jobs.values()):
            self._kill_at = None
        elif self._stopped and (self.solo or not self.jobs):
            self.kill()

    # Time

    def watch(self, now: float) -> None:
        """Act on what is overdue. protocol.py says why `now` must be older than this `read`."""
        if not self.hung_up:
            self.read()
        running = self.running()
        for job in running:
            age = now - (job.began or now)
            if job.quick and age > CLAIM_AHEAD:
                job.stats.has_run_for(age)
            if job.is_overdue(now):
                self.stop(job, Ending.TIMED_OUT)
        if len(self.jobs) > len(running):
            late = [t for t, job in self.jobs.items() if job.began is None and job.start_by < now]
            self.stalled |= bool(late) and not self.solo
            for number in late:
                self._done(self.jobs.pop(number), Outcome(Ending.RETURNED))
        idle_for = now - self.idle_since
        if self.hung_up and self._kill_at is None:
            self._kill_at = now + KILL_AFTER
        if self._kill_at is not None and now > self._kill_at:
            self.kill()
        elif self.retiring or (self.stalled and not self.jobs and idle_for > KILL_AFTER):
            self.dismiss(now)  # it has no job, so no timeout would ever free a stalled child

    def settle_jobs(self) -> None:
        """Give an outcome to each job of a process that has ended."""
        system.kill_tree(self.process.pid, reaped=True)
        while not self.hung_up and self.read():
            pass
        self._close_pipes()
        # A child that has reported a stopped job starts no other.
        running = [] if self.solo and self._stopped else self.running()
        if running or self._stopped:
            system.kill_strays(self._mark, PROGRAM.format(self._mark))
        for job, outcome in self._stopped:
            self._done(job, outcome)
        died_of_signal = -self.process.returncode in system.STOP_SIGNALS
        self.signalled |= died_of_signal
        for job in self.jobs.values():
            if job not in running:
                self._done(job, Outcome(Ending.RETURNED))
            elif died_of_signal and job.stop is None:
                self._doubt(job, self._outcome_of_death(job, len(running)))
            else:
                self._done(job, self._outcome_of_death(job, len(running)))
        self.jobs = {}

    def _outcome_of_death(self, job: ClaimedJob, running: int) -> Outcome:
        offset = job.source.connection.store_clock.offset
        outcome = Outcome(Ending.CRASHED, (job.began or 0) + offset, monotonic() + offset)
        if job.stop is not None:
            return _stop_outcome(job, outcome)
        if self._killed_to_stop:
            outcome.ending, outcome.lost_runs = Ending.INTERRUPTED, 1
            outcome.error = ErrorRecord("Interrupted", "its process was killed to stop another job")
            return outcome
        outcome.error = ErrorRecord("ProcessDied", f"its process {self.cause_of_death()}")
        if running > 1:
            outcome.ending, outcome.lost_runs = Ending.LOST, ALONE_IN_PROCESS
        elif not self.solo:
            outcome.lost_runs = ALONE_IN_PROCESS
        return outcome

    def cause_of_death(self) -> str:
        code = self.process.returncode
        if code >= 0:
            return f"exited with code {code}"
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"was killed by signal {-code}"

    def _close_pipes(self) -> None:
        for end in (self.orders, self.news, self._lifeline):
            end.close()


def _measure(ended: list[Ended]) -> None:
    """Update the mean run times. The old mean counts as one run, so slow runs show at once."""
    times: dict[JobStats, list[float]] = defaultdict(list)
    for job, outcome in random.sample(ended, SAMPLES) if len(ended) > SAMPLES else ended:
        if outcome.started and outcome.finished:
            size = len(job.record.args) + len(outcome.result)
            times[job.stats].append(outcome.finished - outcome.started + size * BYTE_TIME)
    for stats, runs in times.items():
        stats.measure(runs)


def _stop_outcome(job: ClaimedJob, reported: Outcome) -> Outcome:
    """The outcome of a job that was told to stop: as a rule, the reason why it was told to."""
    assert job.stop is not None
    if reported.ending is Ending.RETURNED:
        return reported
    if job.stop is Ending.INTERRUPTED and reported.ending is Ending.SUCCEEDED:
        return reported
    outcome = Outcome(job.stop, reported.started, reported.finished, progress=job.progress)
    if job.stop is Ending.TIMED_OUT:
        where = (reported.error.traceback if reported.error else "") or job.traceback
        message = f"timed out after {job.stats.timeout:g} s"
        outcome.error = ErrorRecord("TimeoutError", message, where)
    elif job.held_up:
        outcome.lost_runs = ALONE_IN_PROCESS
        outcome.error = ErrorRecord("Interrupted", "its time ran out while another job blocked it")
    return outcome
