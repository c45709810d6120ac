"""A project's jobs."""

from jobkeel import App

app = App()


@app.job
def pay(sale: int): ...
