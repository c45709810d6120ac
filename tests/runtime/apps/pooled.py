"""Jobs for test_dependencies.py."""

from jobkeel import App, Depends
from tests.support.marks import mark

app = App()


async def pool():
    yield "pool"
    mark("closed")


@app.job
async def pooled(*, value=Depends(pool, scope="process")) -> str:
    return value
