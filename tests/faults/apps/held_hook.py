"""Jobs for test_workflows.py."""

from jobkeel import App
from tests.support.marks import ahold, mark

app = App()


@app.job(tries=1)
def doomed(n: int) -> None:
    raise ValueError


@doomed.on_failure
async def tell(failed):
    mark("hook", n=failed.args["n"])
    await ahold("hook")
