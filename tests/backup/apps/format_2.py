"""The project that the stored data of format 2 belongs to. Its names must never change."""

from contextvars import ContextVar

from jobkeel import App, Concurrency, Rate, current
from tests.support.marks import mark

app = App()
tenant = ContextVar("tenant", default=0)
app.carry(tenant)


@app.job(name="work", fair="{tenant}")
def work(label: str, padding: str = "") -> str:
    mark("ran", label=label, tenant=tenant.get(), size=len(padding))
    return label.upper()


@app.job(name="single", limits=[Concurrency("single"), Rate("cost", 10, per=1, cost="cost")])
def single(label: str, cost: int) -> None:
    mark("ran", label=label)


@app.bulk(name="lengths", size=10, wait=0)
def lengths(texts: list[str]) -> list[int]:
    mark("ran", label="+".join(texts))
    return list(map(len, texts))


@app.step
def prepare(size: int) -> str:
    mark("ran", label="step")
    return "x" * size


@app.job(name="flow", encrypt=True)
def flow() -> list[object]:
    job = current()
    size = len(prepare(5000))
    job.save(job.saved(int) or job.attempt)
    children = job.gather([work.bind("child 1"), work.bind("child 2").with_options(delay=60)])
    job.sleep(0.01)
    return [size, job.saved(int), children, job.receive("early", str), job.receive("late", str)]
