"""Jobs for test_quick_chains.py."""

from jobkeel import App, current

app = App()


@app.job
def count() -> int:
    return (current().previous or 0) + 1


@app.job(priority=5)
def urgent() -> None:
    pass


@app.job
def cancel(tag: str) -> None:
    app.cancel_all(tag=tag)
