"""The thread that passes on one connection's hints that there may be work."""

from collections.abc import Callable
from time import monotonic

from jobkeel.stores.protocol import Listener
from jobkeel.worker.link import Link

RELISTEN_AFTER = 60.0  # a connection that only listens cannot tell that it has gone silent


class Hints:
    def __init__(self, link: Link, listen: Callable[[], Listener]) -> None:
        self._link = link
        self._listen = listen

    def step(self) -> None:
        link, listener = self._link, self._listen()
        try:
            link.hint()  # for whatever came while nobody listened
            heard = monotonic()
            while not link.closing.is_set() and monotonic() - heard < RELISTEN_AFTER:
                if listener.wait(1.0):
                    heard = monotonic()
                    link.hint()
        finally:
            listener.close()
