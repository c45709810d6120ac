"""Jobs for test_dumps.py."""

from jobkeel import App

app = App()


@app.job
def echo(number: int) -> int:
    return number
