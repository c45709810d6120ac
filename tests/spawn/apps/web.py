"""A WSGI application that enqueues."""

import sys

from jobkeel import App
from tests.support.marks import hold

queue = App()


@queue.job
def where() -> str:
    return sys.prefix


@queue.job
def slow() -> None:
    hold("web")


def application(environ, respond):
    respond("200 OK", [])
    slow.enqueue()
    return [where.enqueue().id.encode()]
