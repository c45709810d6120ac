"""The job of a Django project."""

from jobkeel.django import app


@app.job
def one() -> int:
    return 1
