import os
from pathlib import Path

from jobkeel import App

app = App()
(elsewhere := Path(__file__).with_name("elsewhere")).mkdir(exist_ok=True)
os.chdir(elsewhere)


@app.job
def second() -> None: ...


@app.job
def first() -> None:
    second.enqueue()
