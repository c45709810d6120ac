"""The project that the busy stores of format 1 belong to. Release 0.1 can load it too."""

import time
from datetime import timedelta

from jobkeel import App, Breaker, Concurrency, Debounce, Rate, current
from tests.support.marks import mark

app = App()
AGES = timedelta(days=365 * 500)
ONE, WIDE = Concurrency("one", 1), Concurrency("wide", 2)


def run(label: str, padding: str = "") -> str:
    began = time.time()
    time.sleep(0.01)  # long enough for jobs that overlap to show it
    mark("ran", label=label, began=began, previous=current().previous, padding=len(padding))
    return label.upper() + padding


def define(name, **options):
    def job(label: str, padding: str = "") -> str:
        return run(label, padding)

    return app.job(name=name, keep=AGES, **options)(job)


work = define("work")
single, other_single = define("single", limits=[ONE]), define("other-single", limits=[ONE])
wide = define("wide", limits=[WIDE])
keyed = define("keyed", limits=[Concurrency("key {label[0]}", 1)])
keyed_and_wide = define("keyed-and-wide", limits=[Concurrency("key {label[0]}", 1), WIDE])
paced = define("paced", limits=[Rate("paced", 2, per=0.3)])
rare = define("rare", limits=[Rate("rare", 1, per=AGES)])
broken = define("broken", limits=[Breaker("broken", 1, cooldown=AGES)])
mended = define("mended", limits=[Breaker("mended", 1, cooldown=60)])
secret = define("secret", encrypt=True, limits=[Concurrency("secret {label[0]}", 1)])
unique = define("unique", unique=True)
debounced = define("debounced", debounce=Debounce("all", 5))
