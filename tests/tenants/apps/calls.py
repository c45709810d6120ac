import asyncio

from jobkeel import App, Concurrency
from tests.support.marks import hold, mark

app = App()


@app.bulk(size=3, wait=3600, tries=1)
def held(names: list[str]) -> list[str]:
    mark("held", names=names)
    if "doomed" in names:
        hold("never")
    return names


@app.bulk(size=4, wait=0, tries=1, timeout=0.5, limits=[Concurrency("one call")])
async def slow(numbers: list[int]) -> list[int]:
    await asyncio.sleep(60 if -1 in numbers else 0)
    return numbers


@app.bulk(size=4, wait=0)
def lengths(texts: list[str]) -> list[int]:
    return [len(text) for text in texts]


@app.bulk(size=10, wait=3600, fair="{tenants}")
def rare(tenants: list[int]) -> None:
    mark("rare")


@app.bulk(size=10, wait=3600, limits=[Concurrency("own:{tenants}", 2)])
def keyed(tenants: list[int]) -> None:
    mark("rare")


@app.job
def plain() -> str:
    return "done"
