"""Noticing that the code of a running worker has changed."""

import os
import sys
import time
from pathlib import Path

Stamp = tuple[int, int, float] | None
SHORTEST_PAUSE = 0.2


def _stamp(file: str) -> Stamp:
    try:
        status = os.stat(file)  # noqa: PTH116 (thousands of times a second)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime


class Sources:
    """The files that are imported, and the project's files beside them, which a job may import."""

    def __init__(self, since: float) -> None:
        loaded = {getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values())}
        files = {file for file in loaded if isinstance(file, str)}
        standard = str(Path(os.__file__).parent) + os.sep
        library = str(Path(__file__).parents[1]) + os.sep
        installed = {file for file in files if "-packages" in file or file.startswith(library)}
        own = {file for file in files - installed if not file.startswith(standard)}
        beside = {str(f) for folder in {Path(f).parent for f in own} for f in folder.glob("*.py")}
        # An upgrade writes every file of a package anew, so one of them is enough.
        packages = {file for file in installed if file.endswith("__init__.py")}
        self._stamps = {file: _stamp(file) for file in own | beside | packages}
        now = time.time()
        self._changed = any(  # while they were being imported
            (stamp := self._stamps[file]) and since < stamp[2] <= now for file in own
        )
        self._next_look = 0.0

    def have_changed(self) -> bool:
        began = time.monotonic()
        if not self._changed and began >= self._next_look:
            spent = time.thread_time()
            self._changed = any(_stamp(file) != old for file, old in self._stamps.items())
            self._next_look = began + max(SHORTEST_PAUSE, 100 * (time.thread_time() - spent))
        return self._changed
