"""What a worker must do as the first process of a container."""

import os
import signal
import sys
from collections.abc import Container
from contextlib import suppress

from jobkeel import system

LEAVE_FOR_OWNER = 0.2  # seconds that an ended process is left for its owner, in case it has one


def obey_signals() -> None:
    """The kernel drops each signal for which the first process has no handler."""
    if sys.platform != "win32" and os.getpid() == 1:
        for number in (*system.STOP_SIGNALS, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, lambda number, _: os._exit(128 + number))


class Reaper:
    """Collects the orphans that the kernel hands to the first process."""

    def __init__(self) -> None:
        self._is_first = os.getpid() == 1
        self._waiting: tuple[int, float] | None = None  # a process id, and since when

    @property
    def is_waiting(self) -> bool:
        return self._waiting is not None

    def reap(self, now: float, children: Container[int]) -> None:
        waiting, self._waiting = self._waiting, None
        while self._is_first and (pid := system.ended_child()) and pid not in children:
            with suppress(OSError):  # its owner has just collected it
                # A listener's subprocess would be in this session, or lead its own.
                if os.getsid(pid) in (os.getsid(0), pid):
                    since = waiting[1] if waiting and waiting[0] == pid else now
                    if now - since < LEAVE_FOR_OWNER:
                        self._waiting = (pid, since)
                        return
            with suppress(OSError):
                os.waitpid(pid, os.WNOHANG)
