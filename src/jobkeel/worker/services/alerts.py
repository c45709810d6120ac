"""A thread for each alert hook. The workers share the checks, and none leads."""

import random
from functools import partial

from jobkeel.client import alerts
from jobkeel.worker.services.threads import Services


def _step(services: Services, hook: alerts.AlertHook) -> None:
    if not services.closing.wait(hook.interval * random.uniform(0.25, 0.5)):
        alerts.check(services.worker.app, services.connection, hook, always=False)


def start(services: Services) -> None:
    for hook in services.worker.app.alert_hooks.values():
        services.start("alerts", partial(_step, services, hook), awaited=False)
