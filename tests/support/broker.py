"""Looking into a broker, cleaning up after a test, and a private broker to kill."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil

from tests.support.servers import Server, free_port, program
from tests.support.waiting import wait_until


@contextmanager
def channel_to(url):
    import pika

    connection = pika.Connection(pika.URLParameters(url))
    try:
        yield connection.channel()
    finally:
        connection.abort()


def is_up(url):
    with suppress(Exception), channel_to(url):
        return True
    return False


def delete_queues(url, prefix, job_queues=()):
    """AMQP cannot list queues. Any that this misses expires after a day without use."""
    with channel_to(url) as channel:
        for name in ("dead", *(f"jobs.{queue}" for queue in {"default", *job_queues})):
            channel.queue_delete(f"{prefix}.{name}")


class PrivateRabbit(Server):
    """It listens on loopback only, and has a port mapper of its own."""

    def prepare(self):
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self._mapper_port, self._node_port = free_port(), free_port()
        (self.folder / "plugins").write_text("[].\n")
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            # A delivery that is not acknowledged within a second closes its channel.
            "consumer_timeout = 1000\n"
        )
        (self.folder / "advanced.config").write_text("[{rabbit, [{channel_tick_interval, 200}]}].")
        self._mapper = subprocess.Popen(
            [program("epmd"), "-port", str(self._mapper_port), "-address", "127.0.0.1"],
            stderr=subprocess.DEVNULL,
        )
        wait_until(lambda: _accepts(self._mapper_port))

    def command(self):
        # The script on the PATH would switch to the system's account and folders.
        script = "/usr/lib/rabbitmq/bin/rabbitmq-server"
        return [script if os.access(script, os.X_OK) else program("rabbitmq-server")]

    def environment(self):
        settings = {
            "NODENAME": f"test{self.port}@localhost",
            "DIST_PORT": self._node_port,
            "MNESIA_BASE": self.folder / "data",
            "LOG_BASE": self.folder / "logs",
            "CONF_ENV_FILE": self.folder / "none",
            "CONFIG_FILE": self.folder / "rabbitmq.conf",
            "ADVANCED_CONFIG_FILE": self.folder / "advanced.config",
            "ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none "
            "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._mapper_port),
            **{f"RABBITMQ_{name}": str(value) for name, value in settings.items()},
        }

    def answers(self):
        return _accepts(self.port) and is_up(self.url)

    def addresses(self):
        script = psutil.Process(self.process.pid)
        sockets = (s for p in (script, *script.children(True)) for s in p.net_connections())
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    def __exit__(self, *exception):
        super().__exit__(*exception)
        if mapper := getattr(self, "_mapper", None):
            mapper.kill()
            mapper.wait()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
