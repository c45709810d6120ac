"""A script that is its own App, under a name other than "app"."""

import sys

from jobkeel import App

queue = App()


@queue.job
def where() -> str:
    return sys.prefix


if __name__ == "__main__":
    print(where.enqueue().result(60))
