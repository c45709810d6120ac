"""A module that enqueues when it is imported."""

from jobkeel import App

app = App()


@app.job
def greet() -> None: ...


greet.enqueue()
