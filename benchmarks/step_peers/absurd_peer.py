import os
import subprocess
import sys
from pathlib import Path

from absurd_sdk import Absurd

from benchmarks.step_peers.marks import begin, end

URL = os.environ["BENCH_URL"]


def flow(given, context):
    begin(given["number"])
    for each in range(given["steps"]):
        context.step("nothing", each.__int__)
    end(given["number"])


def connect():
    absurd = Absurd(URL)
    absurd.register_task("flow")(flow)
    return absurd


def fill(jobs, steps):
    command = [Path(sys.executable).parent / "absurdctl", "init", "-d", URL]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    absurd = connect()
    absurd.create_queue()
    for number in range(jobs):
        absurd.spawn("flow", {"number": number, "steps": steps})


def work():
    connect().start_worker(concurrency=1, poll_interval=0.01)
