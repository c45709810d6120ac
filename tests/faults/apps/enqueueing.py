"""Producers for test_enqueueing.py."""

import os
import resource
import signal
import time

from jobkeel import App, JobkeelError, StoreError
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import mark

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


def enqueue_and_die():
    quick.enqueue("a")
    os.kill(os.getpid(), signal.SIGKILL)


def fill():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, unlimited[1]))
    for number in range(100):
        call = quick.bind("x" * 50_000)
        try:
            call.enqueue(id=f"job-{number}")
        except StoreError as error:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
            mark("refused", number=number, stored=app.counts()["ready"], message=str(error))
            call.enqueue(id=f"job-{number}")
            return


def try_it():
    began = time.monotonic()
    try:
        quick.enqueue()
    except JobkeelError as error:
        mark("refused", took=time.monotonic() - began, message=str(error))
