"""Hints for a database that cannot send any."""

import time
from collections.abc import Callable

LIVELY = 0.25  # for this long after a change, another is likely


class Poller:
    """Hints whenever `look` gives something new. It looks less often as things stay quiet.

    `look` gives None when it cannot look now.
    """

    def __init__(self, look: Callable[[], object], pauses: tuple[float, float]) -> None:
        self._look = look
        self.pauses = pauses  # seconds between looks: just after a change, and when all is quiet
        self._seen = look()
        self._changed = time.monotonic()

    def wait(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while (now := time.monotonic()) < deadline:
            time.sleep(self.pauses[0 if now - self._changed < LIVELY else 1])
            if (seen := self._look()) not in (None, self._seen):
                self._seen, self._changed = seen, now
                return True
        return False

    def close(self) -> None:
        """It has no connection of its own."""
