"""Jobs for test_producer.py."""

from jobkeel import App

app = App()


@app.job(tries=1)
def divide(a: int, b: int) -> float:
    return a / b
