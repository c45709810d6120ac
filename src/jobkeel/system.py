"""All that differs between Linux, macOS and Windows."""

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    import subprocess

CHILD_MARK = "JOBKEEL_CHILD"  # in the environment of all that a worker's child starts
MOUNTS = Path("/proc/self/mounts")
THIS_PROCESS = Path("/proc/self")

if sys.platform == "win32":
    import _thread
    import msvcrt
    import socket
    import subprocess

    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    INTERRUPT_SIGNAL = signal.SIGABRT
    DETACHED: dict[str, Any] = {"creationflags": 0x00000200}  # CREATE_NEW_PROCESS_GROUP

    def on_fork(**hooks: Callable[[], object]) -> None:
        """Windows does not fork."""

    def try_lock(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    class Pipe:
        """One end of a channel. Windows can wait only on sockets."""

        def __init__(self, end: socket.socket) -> None:
            self.end, self.fileno, self.close = end, end.fileno, end.close
            self.read, self.write = end.recv, end.send

    def pipe(*, blocking_read: bool, blocking_write: bool) -> tuple[Pipe, Pipe]:
        reading, writing = socket.socketpair()
        reading.setblocking(blocking_read)
        writing.setblocking(blocking_write)
        return Pipe(reading), Pipe(writing)

    def start_child(command: list[str], ends: list[Pipe]) -> "subprocess.Popen[bytes]":
        # A socket is shared with one process, which must be the interpreter itself.
        command, environment = without_launcher(command)
        process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, **DETACHED)
        assert process.stdin is not None
        with process.stdin:
            process.stdin.write(" ".join(e.end.share(process.pid).hex() for e in ends).encode())
        return process

    def inherited_pipes() -> list[Pipe]:
        return [Pipe(socket.fromshare(bytes.fromhex(part))) for part in sys.stdin.read().split()]

    def kill_tree(pid: int, *, reaped: bool = False) -> None:
        if not reaped:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)

    def interrupt_main_thread() -> None:
        _thread.interrupt_main(INTERRUPT_SIGNAL)

    def replace_process(command: list[str]) -> NoReturn:
        sys.exit(subprocess.call(command))

    def restore_signals() -> None:
        """A process inherits no signal settings."""

else:
    import fcntl
    import resource

    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
    INTERRUPT_SIGNAL = signal.SIGURG  # nothing else uses it, and by default it does no harm
    DETACHED: dict[str, Any] = {"start_new_session": True}

    on_fork = os.register_at_fork

    def try_lock(descriptor: int) -> bool:
        """Take a lock that belongs to this process: a forked one does not inherit it."""
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN)

    class Pipe:
        """One end of a channel."""

        def __init__(self, descriptor: int) -> None:
            self._descriptor = descriptor

        def fileno(self) -> int:
            return self._descriptor

        def read(self, size: int) -> bytes:
            return os.read(self._descriptor, size)

        def write(self, data: bytes | bytearray) -> int:
            return os.write(self._descriptor, data)

        def close(self) -> None:
            descriptor, self._descriptor = self._descriptor, -1
            if descriptor >= 0:
                os.close(descriptor)

    def pipe(*, blocking_read: bool, blocking_write: bool) -> tuple[Pipe, Pipe]:
        reading, writing = os.pipe()
        os.set_blocking(reading, blocking_read)
        os.set_blocking(writing, blocking_write)
        if sys.platform == "linux":
            with suppress(OSError):  # the user's quota of pipe memory may be used up
                fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 256 * 1024)
        return Pipe(reading), Pipe(writing)

    def start_child(command: list[str], ends: list[Pipe]) -> "subprocess.Popen[bytes]":
        import subprocess

        descriptors = [end.fileno() for end in ends]
        command = [*command, *map(str, descriptors)]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors, **DETACHED)

    def inherited_pipes() -> list[Pipe]:
        descriptors = [int(argument) for argument in sys.argv[1:]]
        del sys.argv[1:]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return [Pipe(descriptor) for descriptor in descriptors]

    def _descendants(pid: int) -> list[int]:
        found = []
        with suppress(OSError):
            for listing in Path(f"/proc/{pid}/task").glob("*/children"):
                for child in map(int, listing.read_text().split()):
                    found += [child, *_descendants(child)]
        return found

    def kill_tree(pid: int, *, reaped: bool = False) -> None:
        """Kill a process group and, on Linux, the descendants that have left it."""
        for descendant in _descendants(pid) if not reaped and _proc_is_ours() else []:
            with suppress(OSError):
                os.kill(descendant, signal.SIGKILL)
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)

    def interrupt_main_thread() -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT_SIGNAL)

    def replace_process(command: list[str]) -> NoReturn:
        os.execv(command[0], command)

    def restore_signals() -> None:
        """Undo what a web server or a shell passed on. Ignoring SIGCHLD hides exit statuses."""
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (signal.SIGCHLD, *STOP_SIGNALS):
            signal.signal(number, signal.SIG_DFL)


def without_launcher(command: list[str]) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that start this Python as a direct child.

    On Windows, a virtual environment's python.exe only starts the real one, as another process.
    """
    real = getattr(sys, "_base_executable", sys.executable)
    if command[0] != sys.executable or real == sys.executable:
        return command, dict(os.environ)
    return [real, *command[1:]], {**os.environ, "__PYVENV_LAUNCHER__": sys.executable}


def start_orphan(command: list[str], environment: dict[str, str], output: int) -> None:
    """Start a process that is not this one's child, so that nobody here must reap it."""
    from subprocess import DEVNULL, Popen

    start = partial(Popen, env=environment, stdin=DEVNULL, stdout=output, stderr=output)
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        start(command, creationflags=flags)
    else:  # the shell is the middle of a double fork. Forking Python is not safe among threads
        start(["/bin/sh", "-c", '"$@" &', "sh", *command], **DETACHED).wait()


def own_temporary_folder() -> Path:
    import tempfile

    user = os.geteuid() if hasattr(os, "geteuid") else None  # Windows has a folder for each user
    folder = Path(tempfile.gettempdir()) / ("jobkeel" if user is None else f"jobkeel-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if user is not None and folder.lstat().st_uid != user:
        raise PermissionError(f"{folder} belongs to another user")
    return folder


def die_with(lifeline: Pipe) -> None:
    """Have the kernel kill this process group when the other end of `lifeline` closes.

    That works even while a job holds the interpreter's lock. Elsewhere than on Linux, the child
    kills itself when it sees its pipe close.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline.fileno(), fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline.fileno(), fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline.fileno(), fcntl.F_SETFL, os.O_ASYNC)


def outlast_stop_signals() -> None:
    """Ignore them, but not in subprocesses and forks, which would inherit the setting."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    if sys.platform != "win32":
        saved = threading.local()

        # A signal that reached a fork before it had dropped the handler would be lost.
        def hold_back() -> None:
            saved.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

        def let_through() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, saved.mask)

        def in_copy() -> None:
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            let_through()

        on_fork(before=hold_back, after_in_parent=let_through, after_in_child=in_copy)


def kill_strays(mark: str, program: str) -> None:
    """On Linux, kill what a child started, even if it has left the child's group and its parent.

    Another program inherits `mark` in its environment, and a fork has `program` as its own.
    """
    signs = {"environ": f"{CHILD_MARK}={mark}\0".encode(), "cmdline": f"\0{program}\0".encode()}
    killed: set[int] = set()
    # Repeated, as a process may start another before it is killed.
    while _proc_is_ours() and (found := _processes_with(signs) - killed):
        for pid in found:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= found


def _proc_is_ours() -> bool:
    """In a new PID namespace, /proc may show the outer one, whose ids mean other processes."""
    with suppress(OSError):
        return THIS_PROCESS.readlink().name == str(os.getpid())
    return False


def _processes_with(signs: dict[str, bytes]) -> set[int]:
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if any(sign in (process / name).read_bytes() for name, sign in signs.items()):
                found.add(int(process.name))
    return found


def ended_child() -> int | None:
    """The id of a child process that has ended. Its status is left for its owner to collect."""
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return ended.si_pid if ended else None
    return None


def has_children() -> bool:
    if sys.platform == "linux":
        with suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return True
    return False


def usage_of_ended_children() -> object:
    """A value that changes whenever this process collects a child."""
    if sys.platform != "win32":
        return resource.getrusage(resource.RUSAGE_CHILDREN)
    return None


def replace_closed_output() -> None:
    """Wait until nothing reads standard output or error, then send them to the null device.

    A subprocess that inherited the closed pipe would be killed by SIGPIPE.
    """
    if sys.platform == "linux":
        import select

        poll, watched = select.poll(), 0
        for descriptor in (1, 2):
            with suppress(OSError):
                # Not a named pipe, which may get a new reader.
                target = (THIS_PROCESS / f"fd/{descriptor}").readlink()
                if str(target).startswith(("pipe:", "socket:")):
                    poll.register(descriptor, 0)
                    watched += 1
        while watched:
            for descriptor, event in poll.poll():
                poll.unregister(descriptor)
                watched -= 1
                if event != select.POLLNVAL:
                    with suppress(OSError), Path(os.devnull).open("wb") as null:
                        os.dup2(null.fileno(), descriptor)


def memory_in_use() -> int:
    """This process's resident bytes. On macOS it is the peak, and on Windows unknown."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    elif sys.platform == "win32":  # noqa: RET505 (mypy follows platforms only through elif)
        return 0
    else:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def processor_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *map(math.ceil, cpu_quotas())])


def cpu_quotas() -> Iterator[float]:
    """In cores: the quota of each control group that this process is in, directly or not."""
    for folder in _cpu_groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2 and v1
            with suppress(OSError, ValueError):  # v2 says "max" for no quota, and v1 says -1
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                if quota > 0 and period > 0:
                    yield quota / period


def _cpu_groups() -> Iterator[Path]:
    try:
        memberships = os.fsdecode((THIS_PROCESS / "cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((THIS_PROCESS / "mountinfo").read_bytes()).splitlines()
    except OSError:
        return
    groups = {}  # by the type of their file system
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for mount in mounts:
        where, _, what = mount.partition(" - ")
        if group := groups.get(what.partition(" ")[0]):
            root, place = (field.replace(r"\040", " ") for field in where.split()[3:5])
            # A container's mount shows only its own part of the tree.
            inner = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (place / part for part in (inner, *inner.parents))


def file_system_type(path: Path) -> str | None:
    """Such as "ext4" or "nfs4". None where the system does not list its mounts as Linux does."""
    try:
        lines = MOUNTS.read_text(errors="replace").splitlines()
    except OSError:
        return None
    types = {Path(at.replace(r"\040", " ")): kind for _, at, kind, *_ in map(str.split, lines)}
    return next((types[folder] for folder in (path, *path.parents) if folder in types), None)


def named_working_directory() -> Path:
    """The working directory as the shell names it, which may be a symlink to the latest release."""
    named = Path(os.environ.get("PWD", ""))
    return named if named.is_absolute() and named.resolve() == Path.cwd() else Path.cwd()
