"""A spawned worker's entry point. Its output is the log file."""

import os
import sys
import time
from functools import partial
from pathlib import Path

from jobkeel import system
from jobkeel.app.application import App
from jobkeel.app.loading import load_app
from jobkeel.errors import JobkeelError, StoreUnavailable
from jobkeel.spawn import launch_spec, launcher
from jobkeel.spawn.handover import Handover
from jobkeel.spawn.launch_spec import LaunchSpec
from jobkeel.spawn.lock import SpawnLock
from jobkeel.spawn.sources import Sources
from jobkeel.worker import logs
from jobkeel.worker.options import WorkerOptions
from jobkeel.worker.supervisor.main import Supervisor


def _wait_for_stores(app: App, patience: float) -> None:
    deadline = time.monotonic() + patience
    for connection in app.connections():
        while True:
            try:
                connection.store.now()
                break
            except StoreUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)


def _work(spec: LaunchSpec, lock: SpawnLock) -> None:
    began = time.time()
    app = load_app(launch_spec.TARGET)
    sources = Sources(began)
    logs.configure("text", quiet=False)
    _wait_for_stores(app, spec.give_up_after)
    options = WorkerOptions(
        target=launch_spec.TARGET,
        processes=1,
        most_processes=spec.children,
        stop_when_empty=True,
        linger=spec.linger,
        give_up_after=spec.give_up_after,
    )
    supervisor = Supervisor(app, options)
    call_successor = partial(launcher.ensure_worker, lock, lambda: spec)
    handover = Handover(supervisor, lock, call_successor, sources, is_spawned=True)
    reason = handover.run(lambda: None)
    logs.log.info("Stopped (%s) after %d job(s).", reason, supervisor.worker.completed)


def main() -> None:
    system.restore_signals()
    spec = launch_spec.inherited()
    lock = SpawnLock(Path(spec.lock))
    if not lock.take():
        return
    lock.trim_log()
    started = time.strftime("%Y-%m-%d %H:%M:%S")
    print(f"{started}  Worker {os.getpid()} started for {spec.target}", flush=True)
    try:
        _work(spec, lock)
    except JobkeelError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
