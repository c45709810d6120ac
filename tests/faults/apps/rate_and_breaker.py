"""Jobs for test_limits.py."""

from jobkeel import App, Breaker, Rate
from tests.support.marks import hold, mark

app = App()


@app.job(limits=[Rate("mailer", 5, per=0.3)], tries=1)
def mail(n: int) -> None:
    mark("mail")
    if n == 0:
        hold("first")  # a long run must not keep the window from moving on


@app.job(limits=[Breaker("psp", failures=2, cooldown=0.5)], tries=1)
def pay(way: str) -> None:
    mark("pay", way=way)
    hold(way)
    if way != "up":
        raise OSError


@app.job(limits=[Breaker("dead", failures=2, cooldown=3600)], tries=1)
def hopeless() -> None:
    raise OSError
