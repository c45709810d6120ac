"""The order of arrival, for signals and for jobs at a limit of 1."""


class Arrivals:
    """Moments that rise strictly, so that one process's jobs line up in the order of enqueueing."""

    def __init__(self) -> None:
        self._latest = 0.0

    def next(self, now: float) -> float:
        # Turns count whole microseconds, and a step of one can be lost in rounding.
        self._latest = arrival = max(now, self._latest + 2e-6)
        return arrival
