"""An App that hears no hints."""

from jobkeel import App
from tests.faults.apps.common import add_common_jobs

app = App()
quick, async_quick, held, async_held = add_common_jobs(app)

app.connection().store.listen = None
