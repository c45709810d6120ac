"""Jobs for test_prometheus.py."""

from jobkeel import App

app = App()


@app.job(queue="mail")
def fine(): ...


@app.job(tries=2, backoff=0)
def broken():
    raise ValueError
