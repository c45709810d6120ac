"""An App whose store refuses certain results."""

from jobkeel import App, StoreError, StoreUnavailable
from tests.faults.apps.common import add_common_jobs
from tests.support.marks import folder

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)


store = app.connection().store
commit = store.commit


def refusing(changes):
    results = [bytes(job.result) for _, job in changes.replaced]
    if b'"blocked"' in results and not (folder() / "released-blocked").exists():
        raise StoreUnavailable("not now")
    if b'"refused"' in results:
        raise StoreError("this value is not allowed")
    if b'"unlucky"' in results and not (folder() / "refused-once").exists():
        (folder() / "refused-once").touch()
        raise StoreError("read-only for a moment")
    commit(changes)


store.commit = refusing
