"""Version 1 has no limit on `mail`, version 2 adds one, and only version 3 knows `newer`.

Version 2 also eases or drops the limits that could hold a job for an hour.
"""

import time

from jobkeel import App, Breaker, Concurrency, Rate
from tests.support.marks import mark

VERSION = 1
app = App()


@app.job(name="mail", limits=[Concurrency("account:{account}", 2)] if VERSION > 1 else [])
def mail(account: str) -> None:
    mark("change", account=account, by=+1)
    time.sleep(0.02)
    mark("change", account=account, by=-1)


LONG = 3600 if VERSION == 1 else 0.1


@app.job(name="eased", limits=[Rate("eased", 2, per=LONG)])
def eased() -> None: ...


@app.job(name="cooled", limits=[Breaker("cooled", 1, cooldown=LONG)], tries=1)
def cooled() -> None:
    assert VERSION > 1


@app.job(name="dropped", limits=[Rate("dropped", 2, per=LONG)] if VERSION == 1 else [])
def dropped() -> None: ...


def define(name, limit):
    def work(n: int) -> None:
        mark("ran", limit=limit, n=n)

    return app.job(work, name=f"{name}{limit}", limits=[Concurrency(f"shared{limit}", limit)])


known = {limit: define("known", limit) for limit in (1, 2)}
newer = {limit: define("newer", limit) for limit in (1, 2)} if VERSION > 2 else {}
