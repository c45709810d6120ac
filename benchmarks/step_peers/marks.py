"""When each job began and ended, in two slots of the stopwatch."""

import time

from benchmarks import stopwatch


def begin(number):
    stopwatch.slots()[1 + 2 * number] = time.monotonic()


def end(number):
    stopwatch.slots()[2 + 2 * number] = time.monotonic()


def seconds_for(jobs):
    """Wait for these jobs, and return the time from the first one's start to the last one's end."""
    times = stopwatch.slots()[1 : 1 + 2 * jobs]
    stopwatch.wait_for(lambda: all(times), pause=0.2)
    return max(times) - min(times)
