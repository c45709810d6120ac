import os
from contextlib import suppress

import psutil
import pytest

from tests.support.project import Project
from tests.support.waiting import wait_until


class Site(Project):
    """A project in spawn mode. Its workers are nobody's children, so their log names them."""

    def __init__(self, folder, backend):
        super().__init__(folder, backend)
        self.environment |= {"JOBKEEL_SPAWN": "true", "JOBKEEL_APP": ""}
        (folder / "pyproject.toml").touch()

    @property
    def log(self):
        path = self.folder / ".jobkeel" / "worker.log"
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def started(self):
        return self.log.count(" started for ")

    def spawned(self):
        """The live workers that this project started, known by their inherited launch spec."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_worker = process.cmdline()[-1:] == ["jobkeel.spawn.worker"]
                if is_worker and f"{self.folder}/" in process.environ().get("JOBKEEL_SPAWNED", ""):
                    found.append(process)
        return found

    def wait_for_exit(self):
        def is_starting():
            return list(self.folder.glob(".jobkeel/*.starting"))

        wait_until(lambda: not (is_starting() or self.spawned() or is_starting()))

    def command(self, *arguments):
        return self.cli("-A", f"{self.module_name}:app", *arguments)

    def close(self):
        super().close()
        for process in self.spawned():
            with suppress(psutil.Error):
                process.kill()
        print(self.log[-4000:])


@pytest.fixture
def site(backend, tmp_path, monkeypatch):
    made = Site(tmp_path, backend)
    # A spawned worker inherits these from the producer, which is this process.
    for name, value in (made.environment | {"PYTHONDONTWRITEBYTECODE": "1"}).items():
        monkeypatch.setitem(os.environ, name, value)
    monkeypatch.chdir(tmp_path)
    yield made
    made.close()
