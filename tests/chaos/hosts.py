"""Hosts on one machine: network namespaces, each with a cable to this one."""

import os
import random
import subprocess
from contextlib import contextmanager

from tests.support.servers import program
from tests.support.waiting import unavailable

DROP_EVERYTHING = """
table inet partition {
    chain arriving { type filter hook input priority 0; policy drop; }
    chain leaving { type filter hook postrouting priority 0; policy drop; }
}
"""


class Host:
    """Use as a context manager. A server that listens on `gateway` can be reached from it."""

    def __init__(self):
        self.name = f"jk{os.urandom(4).hex()}"
        # 198.18.0.0/15 is set aside for tests of networks.
        draw = random.SystemRandom().randrange
        network, first = f"198.{draw(18, 20)}.{draw(256)}", draw(0, 256, 4)
        self.gateway, self.address = f"{network}.{first + 1}", f"{network}.{first + 2}"
        self._ip, self._nft = program("ip"), program("nft")
        self.enter = [self._ip, "netns", "exec", self.name]

    def _run(self, command):
        subprocess.run([self._ip, *command.split()], check=True, capture_output=True, text=True)

    def __enter__(self):
        name = self.name
        try:
            self._run(f"netns add {name}")
        except subprocess.CalledProcessError as error:
            unavailable(f"cannot make a network namespace: {error.stderr}")
        try:
            self._run(f"link add {name} type veth peer name cable netns {name}")
            self._run(f"address add {self.gateway}/30 dev {name}")
            self._run(f"link set {name} up")
            self._run(f"-n {name} address add {self.address}/30 dev cable")
            self._run(f"-n {name} link set cable up")
        except BaseException:
            self._run(f"netns delete {name}")
            raise
        return self

    def __exit__(self, *exception):
        self._run(f"link delete {self.name}")
        self._run(f"netns delete {self.name}")

    @contextmanager
    def partitioned(self):
        """Packets vanish both ways, and neither side is told."""
        nft = [*self.enter, self._nft]
        subprocess.run([*nft, "-f", "-"], input=DROP_EVERYTHING, text=True, check=True)
        try:
            yield
        finally:
            subprocess.run([*nft, "delete", "table", "inet", "partition"], check=True)
