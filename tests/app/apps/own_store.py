"""Jobs for test_connections.py."""

from jobkeel import App, Concurrency
from jobkeel.stores.protocol import Store
from jobkeel.stores.urls import open_store
from tests.support.marks import folder, mark


class OwnStore:
    """It offers the protocol's names and no others."""

    inner = open_store(f"sqlite:///{folder()}/own.db", "own")
    description = "a store of our own"

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(Store, name):
            raise AttributeError(name)
        return getattr(self.inner, name)

    def claim(self, worker, quotas, until):
        claimed = self.inner.claim(worker, quotas, until)
        for job in claimed:
            mark("claimed", id=job.id)
        return claimed


app = App(OwnStore())


@app.job(limits=[Concurrency("one", 1)])
def double(number: int) -> int:
    return 2 * number
