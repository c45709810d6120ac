"""A growing pile of finished jobs, and the pages and claims that must not feel it."""

from contextlib import contextmanager
from functools import partial

from jobkeel.model.changes import Changes
from jobkeel.model.records import State
from jobkeel.web import create_app
from tests.support.stores import add, claim, finishing, job
from tests.support.web import TOKEN, Client, bearer, serving

FILTERS = ("", "state=succeeded", "state=failed", "name=rare", "queue=rare", "name=absent")
TAGS = ("tag=rare", "tag=common", "tag=common&state=failed")
PAGES = (  # all but a search for text, which has to read the jobs
    *("/", "/queues", "/failed", "/workers", "/batches", "/jobs/rare", "/metrics"),
    *(f"/jobs?{each}".rstrip("?") for each in FILTERS + TAGS),
    *("/api/v1/jobs", "/api/v1/queues"),
)


@contextmanager
def pile_under_dashboard(app):
    """Gives a function that adds finished jobs, and what to measure, by name."""
    store = app.connection().store
    rare = job("rare", State.FAILED, name="rare", queue="rare", tags=("common", "rare"))
    add(store, rare, *(job() for _ in range(10)))

    def grow(count):
        finished = [job(state=State.SUCCEEDED, tags=("common",)) for _ in range(count)]
        store.commit(Changes(added=finished))
        store.tidy()

    def work():
        store.ready_heads()
        (claimed,) = claim(store, 1)
        store.commit(finishing([claimed]))

    web = create_app(app, token=TOKEN)
    with serving(web) as address, Client(address, headers=bearer(TOKEN)) as client:

        def load(page):
            client.get(page).raise_for_status()

        yield grow, {"claim": work, **{page: partial(load, page) for page in PAGES}}
