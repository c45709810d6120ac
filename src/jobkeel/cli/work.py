"""The `work` command."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from jobkeel import system
from jobkeel.cli.output import banner, log_format_option
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import (
    COUNT,
    DURATION,
    DURATIONS,
    PORT,
    QUEUES,
    RANGE,
    SIZE,
    count_option,
    joined,
)
from jobkeel.definitions.options import DEFAULT_TIMEOUT, Defaults
from jobkeel.errors import needing_extra
from jobkeel.policy.retry import DEFAULT_TRIES
from jobkeel.spawn import copies
from jobkeel.worker import logs
from jobkeel.worker.options import WorkerOptions
from jobkeel.worker.supervisor import first_process
from jobkeel.worker.supervisor.main import Supervisor

MOST_COPIES = 8


@click.command()
@click.option(
    "--queue",
    multiple=True,
    metavar="QUEUES",
    callback=joined(QUEUES),
    help="a,b in strict order, or a=3,b=1 by weight. [default: all]",
)
@click.option(
    "--connection",
    multiple=True,
    callback=joined(click.STRING),
    help="Names, with commas between. [default: all]",
)
@click.option(
    "--processes", type=RANGE, help="N, or MIN:MAX to scale. [default: one for each core]"
)
@count_option("--threads", 1, "Sync jobs a process.")
@count_option("--async-slots", 100, "Async jobs a process.")
@click.option(
    "--tries",
    type=click.IntRange(min=0),
    default=DEFAULT_TRIES,
    show_default=True,
    help="For jobs that do not say; 0 for no limit.",
)
@click.option("--backoff", type=DURATIONS, help="For jobs that do not say, such as 10,60,5m.")
@click.option(
    "--timeout",
    type=DURATION,
    default=DEFAULT_TIMEOUT,
    help="For jobs that do not say; 0 for none. [default: 1h]",
)
@click.option(
    "--sleep", type=DURATION, default=1.0, help="Between polls, when no hint comes. [default: 1s]"
)
@click.option("--once", is_flag=True, help="Run at most one job, then exit.")
@click.option("--stop-when-empty", is_flag=True, help="Exit when no job is ready or due.")
@click.option(
    "--max-copies",
    type=COUNT,
    help="Exit at once if this many copies already run on this host. "
    f"[default: with --stop-when-empty {MOST_COPIES}, or 1 in spawn mode]",
)
@click.option("--max-jobs", type=COUNT, help="Exit after this many jobs.")
@click.option("--max-time", type=DURATION, help="Exit after this long, once running jobs end.")
@click.option("--max-memory", type=SIZE, help="Replace a child that grows past this many MB.")
@click.option(
    "--grace", type=DURATION, default=25.0, help="How long jobs get after a signal. [default: 25s]"
)
@click.option("--reload", is_flag=True, help="For development: restart when the code changes.")
@click.option("--metrics-port", type=PORT, help="Serve Prometheus metrics.")
@click.option("--metrics-host", default="127.0.0.1", show_default=True)
@click.option("--quiet", "-q", is_flag=True, help="Print only the worker's own trouble.")
@log_format_option
@pass_invocation
def work(invocation: Invocation, /, **flags: Any) -> None:
    """Run jobs until stopped."""
    first_process.obey_signals()
    options = _options(invocation.target, flags)
    if flags["reload"]:
        from jobkeel.cli.reload import run_reloading

        run_reloading()
        return
    began, folder = time.time(), system.named_working_directory()
    app = invocation.app
    logs.configure(options.log_format, quiet=options.quiet)
    if app.producer.has_enqueued:
        logs.log.warning(
            "Your code enqueues a job when it is imported, so this worker and each of its children "
            'enqueue it again. Put that code in a function, or under: if __name__ == "__main__":'
        )
    supervisor = Supervisor(app, options)
    run = _turn(supervisor, flags, began)
    if run is None:
        logs.log.info("Other workers on this host have the jobs in hand. See --max-copies.")
        return
    if flags["metrics_port"] is not None:
        with needing_extra("--metrics-port", "metrics"):
            from jobkeel.telemetry.worker_metrics import serve_metrics
        serve_metrics(supervisor.worker, flags["metrics_host"], flags["metrics_port"])
    reason = run(lambda: _announce(supervisor))
    logs.log.info("Stopped (%s) after %d job(s).", reason, supervisor.worker.completed)
    if reason == "restart":
        sys.stdout.flush()
        with suppress(OSError):
            os.chdir(folder)  # a link, such as `current`, may lead to a new release by now
        system.replace_process([sys.executable, *sys.orig_argv[1:]])


def _turn(
    supervisor: Supervisor, flags: dict[str, Any], began: float
) -> Callable[[Callable[[], None]], str] | None:
    """How to run this worker, or None if enough of its kind run already."""
    app, options = supervisor.worker.app, supervisor.worker.options
    most = flags["max_copies"]
    if most is None and flags["stop_when_empty"] and not flags["once"]:
        most = 1 if app.spawn else MOST_COPIES
    if app.spawn and not (options.queues or options.connections or flags["once"]):
        from jobkeel.spawn.handover import Handover
        from jobkeel.spawn.launcher import Launcher
        from jobkeel.spawn.sources import Sources

        # It can do all that a spawned worker would, so none need start while it runs.
        app.target = app.target or options.target
        launcher = Launcher(app)
        if most == 1 and not launcher.lock.take():
            return None
        if most not in (None, 1) and not copies.take_copy_lock(app, options, most):
            return None
        sources = Sources(began) if options.stop_when_empty else None
        return Handover(supervisor, launcher.lock, launcher.ensure_worker, sources).run
    return supervisor.run if most is None or copies.take_copy_lock(app, options, most) else None


def _options(target: str, flags: dict[str, Any]) -> WorkerOptions:
    queues, weights = flags["queue"] or ((), ())
    least, most = flags["processes"] or (1 if flags["once"] else system.processor_count(), 0)
    return WorkerOptions(
        target=target,
        queues=queues,
        weights=weights,
        connections=tuple(filter(None, map(str.strip, (flags["connection"] or "").split(",")))),
        processes=least,
        most_processes=most,
        threads=flags["threads"],
        async_slots=flags["async_slots"],
        defaults=Defaults(flags["tries"] or None, flags["backoff"], flags["timeout"] or None),
        sleep=max(flags["sleep"], 0.01),
        stop_when_empty=flags["stop_when_empty"] or flags["once"],
        max_jobs=1 if flags["once"] else flags["max_jobs"],
        max_time=flags["max_time"] or None,
        max_memory=flags["max_memory"] or None,
        grace=flags["grace"],
        quiet=flags["quiet"],
        log_format=flags["log_format"],
    )


def _announce(supervisor: Supervisor) -> None:
    worker, options = supervisor.worker, supervisor.worker.options
    registry = worker.app.registry
    names = [job.name for job in registry if job.name not in registry.built_in]
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    scale = f" to {options.most_processes}" if options.most_processes > options.processes else ""
    facts = {
        "store": ", ".join(each.connection.store.description for each in worker.connections),
        "queues": ", ".join(options.queues) or "all",
        "processes": f"{options.processes}{scale}",
        "jobs": ", ".join(names[:6]) + more or "only the built-in ones",
    }
    if options.log_format == "json":
        extra = {"jobkeel": {"worker": worker.worker_id, **facts}}
        logs.log.info("Worker started", extra=extra)
    elif not options.quiet:
        banner(f"jobkeel worker {worker.worker_id}", facts)
