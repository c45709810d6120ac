"""Jobs for test_redis.py."""

from jobkeel import App

app = App()


@app.job
def step(number: int) -> int:
    return number
