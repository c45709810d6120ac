"""A child's entry point. It imports the App, then runs what the supervisor assigns."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from threading import Thread

from jobkeel import system
from jobkeel.app.loading import load_app
from jobkeel.definitions.options import Defaults
from jobkeel.errors import JobkeelError
from jobkeel.worker import logs, output
from jobkeel.worker.child.leftovers import Leftovers
from jobkeel.worker.child.runner import Runner, SoloRunner, ThreadRunner
from jobkeel.worker.protocol import ORDERS, Inbox, Order, Setup


def _orders(pipe: system.Pipe) -> Iterator[Order]:
    inbox = Inbox(ORDERS)
    with suppress(OSError):
        while data := pipe.read(1 << 18):
            yield from inbox.feed(data)
    system.kill_tree(os.getpid())  # the supervisor is gone
    os._exit(1)


def main(mark: str) -> None:
    os.environ[system.CHILD_MARK] = mark
    pipes = orders_pipe, news_pipe, lifeline = system.inherited_pipes()
    system.die_with(lifeline)
    system.outlast_stop_signals()  # the supervisor decides when a child stops
    for pipe in pipes:
        system.on_fork(after_in_child=pipe.close)
    output.harden()
    leftovers = Leftovers()
    orders = _orders(orders_pipe)
    setup = next(orders)
    assert isinstance(setup, Setup)
    sys.path[:] = setup.path
    try:
        app = load_app(setup.target)
    except JobkeelError as error:
        sys.exit(str(error))
    logs.configure(setup.log_format, quiet=setup.quiet)
    app.defaults = Defaults(setup.tries)
    app.instrument()
    if app.registry.steps:  # or the first step would stall its process while the driver loads
        with suppress(JobkeelError):
            app.connections()
    runner: Runner
    if setup.mode == "async":
        from jobkeel.worker.child.async_runner import AsyncRunner

        runner = AsyncRunner(app, setup, news_pipe, leftovers)
    else:
        kind = SoloRunner if setup.mode == "solo" else ThreadRunner
        runner = kind(app, setup, news_pipe, leftovers)
    Thread(target=runner.follow_orders, args=(orders,), name="jobkeel-orders", daemon=True).start()
    runner.serve()
