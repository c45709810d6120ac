"""A later release of shop.py, which has lost jobs and an argument."""

from jobkeel import App

app = App()


@app.job(name="shop.add")
def add(a: int): ...


@app.job(name="shop.report")
def report(): ...
