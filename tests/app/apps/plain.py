"""Uses an App as a producer and as a worker would, and prints the extensions' loaded modules."""

import sys
from threading import Event
from types import SimpleNamespace

from jobkeel import App
from jobkeel.app import extensions

EXTENSIONS = tuple(f"jobkeel.{name}" for name in ("broker", "spawn", "telemetry", "csv_import"))

if __name__ == "__main__":
    app = App(sys.argv[1])
    app.forget(app.registry["noop"].enqueue().id)
    closing = Event()
    closing.set()
    extensions.start_services(
        app,
        SimpleNamespace(connection=app.connection(), closing=closing, start=lambda _, step: step()),
    )
    print(*sorted(m.removeprefix("jobkeel.") for m in sys.modules if m.startswith(EXTENSIONS)))
