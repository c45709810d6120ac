"""Jobs for test_logs.py."""

from jobkeel import App

app = App()


@app.job(encrypt=True, tries=1)
def charge(number: str):
    raise ValueError(number)
