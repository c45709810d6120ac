"""Private servers, for tests that stop or kill one."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psutil

from tests.support.waiting import unavailable, wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(name, *folders):
    places = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)])
    return shutil.which(name, path=places) or unavailable(f"{name} is not installed")


def self_signed(folder):
    """A certificate for 127.0.0.1 and its key, which any account may read."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
    key.chmod(0o644)
    return certificate, key


def _has_ended(process):
    """An orphan's files are closed long before the system's first process reaps it, if ever."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


class Server:
    """Use as a context manager. `url` stays the same through `kill`, `stop` and `start`."""

    account = None  # who runs it when the tests run as root
    stop_signal = signal.SIGTERM

    def __init__(self, hosts=("127.0.0.1",), options=()):
        self.hosts = hosts  # the addresses that it listens on
        self.options = options  # more flags for the server
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="jobkeel-server-"))
        self.user = self.account if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self.process = None

    def prepare(self):
        """Make its data folder."""

    def command(self):
        raise NotImplementedError

    def answers(self):
        raise NotImplementedError

    def environment(self):
        return None

    def run(self, *command):
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                user=self.user,
                cwd=self.folder,
                env=self.environment(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        def is_up():
            assert self.process.poll() is None, (self.folder / "log").read_text()[-3000:]
            return self.answers()

        # Beside a large chaos run, RabbitMQ's start can take minutes.
        wait_until(is_up, timeout=300, what=f"{type(self).__name__} to answer")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def kill(self):
        """A crash: SIGKILL for the server and everything that it started."""
        if self.process is None or self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)  # so that it starts nothing more
        children = psutil.Process(self.process.pid).children(recursive=True)
        for process in (self.process, *children):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        wait_until(lambda: all(map(_has_ended, children)), what="the server's processes to end")

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class PrivatePostgres(Server):
    account = "postgres"
    stop_signal = signal.SIGINT

    @property
    def url(self):
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def _program(self, name):
        return program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))

    def prepare(self):
        self.run(self._program("initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "-N")
        with (self.folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def command(self):
        where = ["-h", ",".join(self.hosts), "-p", str(self.port), "-k", ""]
        return [self._program("postgres"), "-D", "data", *where, *self.options]

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError), psycopg.connect(self.url, connect_timeout=2):
            return True
        return False


class PrivateMariaDB(Server):
    account = "mysql"
    SMALL = ("--innodb-buffer-pool-size=256M", "--innodb-log-file-size=16M")

    @property
    def url(self):
        return f"mysql://root@127.0.0.1:{self.port}/test?ssl_disabled=true"

    def prepare(self):
        # Without grant tables it needs no installer, which would take seconds.
        for name in ("data", "data/test"):
            self.run("mkdir", name)
        # Killed before it has once flushed its new files, it could never start again.
        self.start()
        self.stop()

    def command(self):
        return [
            program("mariadbd"),
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--socket={self.folder}/socket",
            f"--bind-address={','.join(self.hosts)}",
            f"--port={self.port}",
            "--skip-grant-tables",
            "--skip-name-resolve",
            *self.SMALL,
            *self.options,
        ]

    def answers(self):
        import pymysql

        where = {"host": "127.0.0.1", "port": self.port, "ssl_disabled": True}
        with suppress(pymysql.Error), pymysql.connect(user="root", read_timeout=2, **where):
            return True
        return False


class PrivateRedis(Server):
    """It syncs every write, unless `options`, such as ("--appendonly", "no"), say otherwise."""

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def client(self):
        import redis

        return redis.Redis.from_url(self.url, socket_timeout=30)

    def command(self):
        where = ["--bind", *self.hosts, "--port", str(self.port), "--protected-mode", "no"]
        durable = ["--save", "", "--appendonly", "yes", "--appendfsync", "always"]
        return [program("redis-server"), *where, *durable, *map(str, self.options)]

    def answers(self):
        import redis

        with suppress(redis.RedisError), self.client() as client:
            return client.ping()
        return False


class PrivatePgBouncer(Server):
    """In transaction mode, with two connections to the PostgreSQL of `behind`."""

    account = "nobody"

    def __init__(self, behind):
        super().__init__()
        self.behind = urlsplit(behind)

    @property
    def url(self):
        return f"postgresql://{self.behind.username}@127.0.0.1:{self.port}{self.behind.path}"

    def prepare(self):
        behind = self.behind
        target = f"host={behind.hostname} port={behind.port or 5432} user={behind.username}"
        if behind.password:
            target += f" password='{unquote(behind.password)}'"
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n{behind.path[1:]} = {target}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
            "max_client_conn = 500\nlog_connections = 0\nlog_disconnections = 0\n"
        )

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]

    answers = PrivatePostgres.answers
