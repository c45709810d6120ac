"""A job that tells which version of its code ran it."""

import os

from jobkeel import App
from tests.support.marks import hold, mark

app = App()

VERSION = 1


@app.job(tries=1)
def version(name: str = "") -> int:
    mark("start", supervisor=os.getppid())
    if name:
        hold(name)
    return VERSION
