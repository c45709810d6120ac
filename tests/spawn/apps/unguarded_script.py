"""A script that enqueues whenever it is imported."""

import sys

from jobkeel import App

queue = App()


@queue.job
def where() -> str:
    return sys.prefix


where.enqueue()
