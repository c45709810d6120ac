"""Jobs and producers for the broker's tests."""

import os
import sys
import threading

from jobkeel import App
from jobkeel.broker import consumer, sender
from tests.support.marks import hold, mark

app = App()
consumer.TIME_TO_CLAIM = float(os.environ.get("TIME_TO_CLAIM", consumer.TIME_TO_CLAIM))


@app.job
def note(number: int) -> int:
    mark("run", number=number)
    return number


@app.job
def held(name: str) -> None:
    mark("start", name=name)
    hold(name)


@app.job(tries=2, backoff=0)
def broken(secret: str) -> None:
    raise ValueError(secret)


LAST_CALL = 25  # a busy broker may need longer, and no worker is there to sweep


def enqueue_and_fork():
    sender.LAST_CALL = LAST_CALL
    print(broken.enqueue("hunter2").id, flush=True)
    if os.fork() == 0:
        print(broken.enqueue("hunter2").id, flush=True)
    else:
        os.wait()


def enqueue_and_print_imports_of_other_threads():
    def watch(event, arguments):
        if event == "import" and threading.current_thread() is not threading.main_thread():
            print(arguments[0])

    sender.LAST_CALL = LAST_CALL
    sys.addaudithook(watch)
    note.enqueue(1)
