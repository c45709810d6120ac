"""A user's project in a temporary folder, with real workers and commands."""

import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil

from tests.support.marks import FOLDER_VARIABLE
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def source_of(name):
    return (ROOT / "tests" / f"{name}.py").read_text()


def copy_module(name, path):
    """Put tests/<name>.py where a user's project would have it, and return that path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source_of(name))
    return path


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process(subprocess.Popen):
    """A command in a session of its own, with its output in a file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("ab") as file:
            super().__init__(command, stdout=file, stderr=file, start_new_session=True, **options)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def crash(self):
        with suppress(ProcessLookupError, PermissionError):
            if self.poll() is None:
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()


class Project:
    def __init__(self, folder, backend, lease=2):
        self.folder = folder
        self.backend = backend
        self.module_name = f"jobs_{uuid.uuid4().hex[:8]}"
        self.environment = {
            **backend.environment,
            "JOBKEEL_APP": f"{self.module_name}:app",
            "JOBKEEL_LEASE": str(lease),
        }
        self.processes = []
        self._modules = []
        os.environ[FOLDER_VARIABLE] = str(folder)

    def write(self, source):
        """Like `load`, for text that is itself a test's input. It goes below an App."""
        return self._deploy("from jobkeel import App\n\napp = App()\n" + textwrap.dedent(source))

    def load(self, name):
        """Make tests/<name>.py the project's module, and return it imported into this process."""
        return self._deploy(source_of(name))

    def load_version(self, name, version):
        """Like `load`, after an edit of the module's line `VERSION = ...`."""
        source, edits = re.subn(r"(?m)^VERSION = .*", f"VERSION = {version!r}", source_of(name))
        assert edits == 1, f"tests/{name}.py needs one line that sets VERSION"
        return self._deploy(source)

    def _deploy(self, source):
        path = self.folder / f"{self.module_name}.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(self.module_name, path)
        module = sys.modules[self.module_name] = importlib.util.module_from_spec(spec)
        with mock.patch.dict(os.environ, {**self.environment, FOLDER_VARIABLE: str(self.folder)}):
            exec(compile(path.read_text(), path, "exec"), vars(module))
        self._modules.append(module)
        self.app = module.app
        return module

    def _options(self, environment):
        # With no byte code, a module that is rewritten within a second is still read anew.
        outer = {k: v for k, v in os.environ.items() if not k.startswith("JOBKEEL_TEST_")}
        outer["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), outer.get("PYTHONPATH")]))
        outer[FOLDER_VARIABLE] = str(self.folder)  # a test may have several projects
        merged = {**outer, "PYTHONDONTWRITEBYTECODE": "1", **self.environment, **environment}
        return {"cwd": self.folder, "env": {k: v for k, v in merged.items() if v is not None}}

    def start(self, *command, **environment):
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(list(map(str, command)), log, **self._options(environment)))
        return self.processes[-1]

    def call(self, function, *arguments, **environment):
        """Start a process that calls a function of the project's module, with text arguments."""
        code = f"import sys, {self.module_name} as jobs; jobs.{function}(*sys.argv[1:])"
        return self.start(sys.executable, "-c", code, *arguments, **environment)

    def worker(self, *flags, **environment):
        """Start `jobkeel work`, with one child unless the flags say otherwise."""
        command = [sys.executable, "-m", "jobkeel", "work", "--processes", "1", *flags]
        return self.start(*command, **environment)

    def cli(self, *arguments, input=None, **environment):
        return subprocess.run(
            [sys.executable, "-m", "jobkeel", *map(str, arguments)],
            input=input or "",
            capture_output=True,
            text=True,
            timeout=120,
            **self._options(environment),
        )

    def marks(self, event=None):
        path = self.folder / "marks"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [mark for mark in map(json.loads, lines) if event in (None, mark["event"])]

    def wait_for_marks(self, event, count=1, timeout=30):
        wait_until(lambda: len(self.marks(event)) >= count, timeout, f"{count} {event!r} marks")
        return self.marks(event)

    def wait_for_state(self, handle, state, timeout=30):
        wait_until(lambda: self.app.get(handle.id).state == state, timeout, f"a {state} job")
        return self.app.get(handle.id)

    def release(self, name):
        (self.folder / f"released-{name}").touch()

    def close(self):
        for process in self.processes:
            process.crash()
            print(f"--- {' '.join(process.args)}\n{process.output[-4000:]}")  # shown on failure
        for module in self._modules:
            module.app.close()
        sys.modules.pop(self.module_name, None)
