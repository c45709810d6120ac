"""Version 1 has no limit on `mail`, version 2 adds one, and only version 3 knows `newer`."""

import time

from jobkeel import App, Concurrency
from tests.support.marks import mark

VERSION = 1
app = App()


@app.job(name="mail", limits=[Concurrency("account:{account}", 2)] if VERSION > 1 else [])
def mail(account: str) -> None:
    mark("change", account=account, by=+1)
    time.sleep(0.02)
    mark("change", account=account, by=-1)


def define(name, limit):
    def work(n: int) -> None:
        mark("ran", limit=limit, n=n)

    return app.job(work, name=f"{name}{limit}", limits=[Concurrency(f"shared{limit}", limit)])


known = {limit: define("known", limit) for limit in (1, 2)}
newer = {limit: define("newer", limit) for limit in (1, 2)} if VERSION > 2 else {}
