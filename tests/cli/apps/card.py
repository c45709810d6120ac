"""Jobs for test_jobs.py."""

from jobkeel import App, current

app = App()


@app.job(name="card", encrypt=True, tries=1)
def card(number: str, declined: bool) -> str:
    current().progress(0.5, number)
    if declined:
        raise ValueError(number)
    return number
