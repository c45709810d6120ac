"""An App with one job."""

from jobkeel import App

app = App()


@app.job
def one() -> int:
    return 1
