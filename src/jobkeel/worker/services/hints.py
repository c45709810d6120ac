"""The thread that passes on one connection's hints that there may be work."""

from collections.abc import Callable
from contextlib import closing
from time import monotonic

from jobkeel.stores.protocol import Listener
from jobkeel.worker.services.threads import Services

RELISTEN_AFTER = 60.0  # a connection that only listens cannot tell that it has been cut off


def pass_on_hints(services: Services, listen: Callable[[], Listener]) -> None:
    with closing(listen()) as listener:
        services.hint()  # for whatever came while nobody listened
        heard = monotonic()
        while not services.closing.is_set() and monotonic() - heard < RELISTEN_AFTER:
            if listener.wait(1.0):
                heard = monotonic()
                services.hint()
