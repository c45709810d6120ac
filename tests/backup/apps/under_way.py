"""Jobs for test_work_under_way.py."""

from jobkeel import App, Concurrency
from tests.support.marks import hold, mark

app = App()


@app.job(name="echo")
def echo(text: str) -> str:
    return text


@app.job(name="in-turn", limits=[Concurrency("one", 1)])
def in_turn(number: int, text: str) -> None:
    hold("turn")
    mark("ran", number=number, text=text)
