"""Jobs for test_dependencies.py."""

import os

from jobkeel import App, Depends
from tests.support.marks import ahold, mark

app = App()


async def client():
    mark("made")
    await ahold("client")
    yield os.getpid()


def pool():
    yield 1
    mark("closed")


@app.job
async def use(*, a=Depends(client, scope="process"), b=Depends(pool, scope="process")):
    return a


@app.job(tries=1)
def broken():
    raise KeyError


@broken.on_failure
def report(info, *, b=Depends(pool)):
    mark("hook", b=b)
