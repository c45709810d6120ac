import os
import signal

from dbos import DBOS, DBOSClient

from benchmarks.step_peers.marks import begin, end

URL, QUEUE = os.environ["BENCH_URL"], "flows"


@DBOS.step()
def nothing(number):
    return number


@DBOS.workflow()
def flow(number, steps):
    begin(number)
    for each in range(steps):
        nothing(each)
    end(number)


def launch():
    config = {"name": "benchmark", "application_version": "1", "log_level": "ERROR"}
    DBOS(config={**config, "system_database_url": URL, "executor_id": f"process-{os.getpid()}"})
    DBOS.launch()


def fill(jobs, steps):
    launch()
    DBOS.register_queue(QUEUE, worker_concurrency=4, polling_interval_sec=0.01)
    DBOS.destroy()  # or this process would run the jobs
    client = DBOSClient(system_database_url=URL)
    for number in range(jobs):
        client.enqueue({"workflow_name": "flow", "queue_name": QUEUE}, number, steps)
    client.destroy()


def work():
    launch()
    signal.pause()
