"""Jobs for test_browser.py."""

from jobkeel import App, current
from tests.support.marks import hold

app = App()


@app.job(name="flaky", tries=1)
def flaky(text: str) -> str:
    if current().attempt == 1:
        raise ValueError(text)
    current().progress(0.4, "under way")
    hold("flaky")
    return "mended"
