"""A job that needs keys, and whose annotation names nothing."""

from jobkeel import App

app = App()


@app.job(encrypt=True)
def secret(value: "Undefined"): ...  # noqa: F821
