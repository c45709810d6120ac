import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from jobkeel import App, Fail

app = App()


@app.job
def square(n: int) -> int:
    return n * n


def cube(n: int) -> int:
    return n**3


cube_job = app.job(cube, name="cube")


@app.job(tries=1)
def in_a_pool(method: str) -> list[int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return [*pool.map(square, [2, 3]), *pool.map(cube_job, [2])]


@app.job
def decline(sale: int) -> None:
    raise Fail("declined")
