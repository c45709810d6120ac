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
from jobkeel.spawn import launcher, recipe
from jobkeel.spawn.duty import Duty
from jobkeel.spawn.post import Post
from jobkeel.spawn.recipe import Recipe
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


def _work(plan: Recipe, post: Post) -> None:
    began = time.time()
    app = load_app(recipe.TARGET)
    sources = Sources(began)
    logs.configure("text", quiet=False)
    _wait_for_stores(app, plan.give_up_after)
    options = WorkerOptions(
        target=recipe.TARGET,
        processes=1,
        most_processes=plan.children,
        stop_when_empty=True,
        linger=plan.linger,
        give_up_after=plan.give_up_after,
    )
    supervisor = Supervisor(app, options)
    call_successor = partial(launcher.summon, post, lambda: plan)
    duty = Duty(supervisor, post, call_successor, sources, is_spawned=True)
    reason = duty.run(lambda: None)
    logs.log.info("Stopped (%s) after %d job(s).", reason, supervisor.worker.completed)


def main() -> None:
    system.restore_signals()
    plan = recipe.inherited()
    post = Post(Path(plan.post))
    if not post.take():
        return
    post.trim_log()
    started = time.strftime("%Y-%m-%d %H:%M:%S")
    print(f"{started}  Worker {os.getpid()} started for {plan.target}", flush=True)
    try:
        _work(plan, post)
    except JobkeelError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
