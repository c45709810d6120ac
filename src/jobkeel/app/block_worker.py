"""A worker for the length of a `with` block.

It is the `work` command in a process of its own, since a worker takes over signals and logging.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from jobkeel.app import extensions
from jobkeel.engine.asyncify import in_thread
from jobkeel.errors import ConfigurationError, JobkeelError

if TYPE_CHECKING:
    from subprocess import Popen

    from jobkeel.app.application import App

LOOK_INTERVAL = 0.05


class BlockWorker:
    """Entering waits until it has started. Leaving stops it as SIGTERM would, and waits."""

    def __init__(self, app: "App", flags: Mapping[str, object]) -> None:
        self._app, self._flags = app, flags
        self._process: Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._launch()
        try:
            self._wait_for_start()
        except BaseException:
            self._stop(check=False)
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stop(check=kind is None)

    async def __aenter__(self) -> Self:
        self._launch()
        try:
            await in_thread(self._wait_for_start)
        except BaseException:
            await self._astop(check=False)
            raise
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._astop(check=kind is None)

    def _launch(self) -> None:
        if self._process is not None:
            raise ConfigurationError("This worker is running. For another, call app.worker() again")
        self._process = extensions.load("jobkeel.cli.attached:launch")(self._app, self._flags)

    def _wait_for_start(self) -> None:
        import socket

        while (process := self._process) is not None:
            if process.poll() == 0:  # a flag such as max_jobs has ended it already
                return
            if process.returncode is not None:
                raise ConfigurationError("The worker could not start. Its output says why")
            own = socket.gethostname(), process.pid
            if any((each.host, each.pid) == own for each in self._app.workers()):
                return
            time.sleep(LOOK_INTERVAL)

    def _ask_to_stop(self) -> "Popen[bytes] | None":
        process, self._process = self._process, None
        if process is not None:
            _send_stop(process)
        return process

    def _stop(self, *, check: bool) -> None:
        _wait_for_end(self._ask_to_stop(), check)

    async def _astop(self, *, check: bool) -> None:
        # It is asked before the first await, which a cancelled task may not get past.
        await in_thread(_wait_for_end, self._ask_to_stop(), check)


def _send_stop(process: "Popen[bytes]") -> None:
    """Closing the pipe would not do, as a fork of this process may hold it open."""
    assert process.stdin is not None
    with suppress(OSError):  # it has ended
        process.stdin.write(b"!")


def _wait_for_end(process: "Popen[bytes] | None", check: bool) -> None:
    if process is None or process.stdin is None:
        return
    with process.stdin:
        try:
            code = process.wait()
        except KeyboardInterrupt:  # like a second signal, it ends the grace
            _send_stop(process)
            process.wait()
            raise
    if code and check:
        raise JobkeelError(f"The worker ended with code {code}. Its output says why")
