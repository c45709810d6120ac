"""The supervisor's side of one child: its process, its pipes, and the jobs that it was given."""

import os
import random
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from time import monotonic

from msgspec import DecodeError

from jobkeel import system
from jobkeel.model.lanes import ALONE_IN_PROCESS
from jobkeel.model.plans import Outcome
from jobkeel.model.records import Ending, ErrorRecord
from jobkeel.worker import protocol
from jobkeel.worker.protocol import NEWS, Assign, Inbox, Message, Report, Setup, frame
from jobkeel.worker.shared.connection_state import ClaimedJob, Done
from jobkeel.worker.shared.doubtful_failure import SIGNALS_ARRIVE_WITHIN, DoubtfulFailure
from jobkeel.worker.shared.job_stats import CLAIM_AHEAD, START_WITHIN, JobStats

KILL_AFTER = 2.0
START_ALLOWANCE = 0.5  # for a job that goes to a free slot
# Not "-m": multiprocessing in a job would import the main module again.
PROGRAM = "from jobkeel.worker.child.main import main; main({!r})"
SAMPLES = 32  # how many of the runs that a child reports at once are measured
BYTE_TIME = 1e-8  # seconds to pass on a byte. It keeps a claim of large jobs to a few megabytes


class Child:
    def __init__(self, setup: Setup, done: Done, doubtful: list[DoubtfulFailure]) -> None:
        orders, self.orders = system.pipe(blocking_read=True, blocking_write=False)
        self.news, news = system.pipe(blocking_read=False, blocking_write=True)
        lifeline, self._lifeline = system.pipe(blocking_read=True, blocking_write=True)
        self._mark = os.urandom(8).hex()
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
        self.jobs: dict[int, ClaimedJob] = {}  # by number, in the order given
        self.unsent = bytearray()
        self.ready = False
        self.retiring = False  # it gets no more jobs
        self.stalled = False  # it did not start a job in time, and has said nothing since
        self.hung_up = False
        self.signalled = False  # a stop signal has reached it
        self.idle_since = monotonic()
        self._doubtful = doubtful
        self._in_doubt_until = 0.0
        self._done = done
        self._inbox = Inbox(NEWS)
        self._assigned = 0
        self._kill_at: float | None = None
        self._killed = self._killed_to_stop = False
        self._winding_down = False
        self._stopped: list[
            tuple[ClaimedJob, Outcome]
        ] = []  # ended, but what they started may live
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
        if not self.is_open:
            return 0
        running = self.running()
        stuck = sum(not job.quick or now - (job.began or now) > CLAIM_AHEAD for job in running)
        return self.slots - stuck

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
            self.unsent.clear()  # it has died, which its other pipe shows

    def assign(self, jobs: list[ClaimedJob], now: float) -> None:
        """Give it jobs of one connection."""
        source, was_idle = jobs[0].source, not self.jobs
        start_by = now + (START_WITHIN if self.solo and jobs[0].quick else START_ALLOWANCE)
        start_by = min(start_by, source.lease.safe_until)
        first = self._assigned
        self._assigned += len(jobs)
        self.jobs.update(enumerate(jobs, first))
        for job in jobs:
            job.start_by = start_by
        if self.solo and was_idle:
            jobs[0].began = now
        offset, records = source.connection.store_clock.offset, [job.record for job in jobs]
        self.send(Assign(first, start_by, offset, source.connection.name, records))

    def stop(self, job: ClaimedJob, why: Ending, *, at_once: bool = False) -> None:
        """Interrupt a running job, and kill the process unless the job ends cleanly."""
        number = next((number for number, held in self.jobs.items() if held is job), None)
        if number is None:
            return
        if job.stop is None:
            job.stop = why
            self._kill_at = self._kill_at or monotonic() + KILL_AFTER
            self.send(protocol.Stop(number))
        if at_once:
            self.kill()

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
        """Take in what the child has said, and return how many messages that was."""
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
        ended: list[tuple[ClaimedJob, Outcome]] = []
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
        self._mark_head(now)
        return len(messages) or 1

    def _doubt(self, job: ClaimedJob, outcome: Outcome) -> None:
        until = self._in_doubt_until = monotonic() + SIGNALS_ARRIVE_WITHIN
        self._doubtful.append(DoubtfulFailure(job, outcome, until, lambda: self.signalled))

    def _mark_head(self, now: float) -> None:
        if not self.jobs:
            self.idle_since = now
        elif self.solo and (head := next(iter(self.jobs.values()))).began is None:
            head.began = now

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
            elif isinstance(message, protocol.Position):
                job.traceback = message.traceback
            elif job.stop is Ending.TIMED_OUT:
                job.stop, job.held_up = Ending.INTERRUPTED, True

    def _hear_of_stopped(self, job: ClaimedJob, report: Report) -> None:
        if not report.stopped:
            self._done(job, report.outcome)  # it ended first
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
        """Act on what is overdue. `now` must have been read before the pipe is."""
        if not self.hung_up:
            self.read()
        running = self.running()
        for job in running:
            age = now - (job.began or now)
            if job.quick and age > CLAIM_AHEAD:
                job.stats.mean_run_time = max(job.stats.mean_run_time, age)
            if job.is_overdue(now):
                self.stop(job, Ending.TIMED_OUT)
        if len(self.jobs) > len(running):
            late = [t for t, job in self.jobs.items() if job.began is None and job.start_by < now]
            self.stalled |= bool(late) and not self.solo
            for number in late:
                self._done(self.jobs.pop(number), Outcome(Ending.RETURNED))
        if self.hung_up and self._kill_at is None:
            self._kill_at = now + KILL_AFTER
        if self._kill_at is not None and now > self._kill_at:
            self.kill()
        elif self.retiring or (self.stalled and not self.jobs and self._is_long_idle(now)):
            self.dismiss(now)  # what blocks an idle child is no job, so no timeout would end it

    def _is_long_idle(self, now: float) -> bool:
        return now - self.idle_since > KILL_AFTER

    def settle_jobs(self) -> None:
        """Say what became of the jobs of a process that has ended."""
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
            if not any(job is other for other in running):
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


def _measure(ended: list[tuple[ClaimedJob, Outcome]]) -> None:
    """Update the mean run times. The old mean counts as one run, so slow runs show at once."""
    times: dict[JobStats, list[float]] = defaultdict(list)
    for job, outcome in random.sample(ended, SAMPLES) if len(ended) > SAMPLES else ended:
        if outcome.started and outcome.finished:
            size = len(job.record.args) + len(outcome.result)
            times[job.stats].append(outcome.finished - outcome.started + size * BYTE_TIME)
    for stats, runs in times.items():
        stats.mean_run_time = (stats.mean_run_time + sum(runs)) / (1 + len(runs))


def _stop_outcome(job: ClaimedJob, reported: Outcome) -> Outcome:
    """The outcome of a job that was told to stop: the reason for that, whatever the job did."""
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
