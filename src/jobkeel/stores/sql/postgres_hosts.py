"""Connecting to the first of several hosts that answers.

The drivers give each address the whole timeout in turn, so silent ones add up. Here they wait side
by side. An earlier host still wins over a later one that answers sooner, as libpq promises.
"""

import os
import random
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from itertools import zip_longest
from typing import Any

from jobkeel.stores.pool import C, discard

Parameters = dict[str, Any]
HEAD_START = 0.3  # seconds in which a healthy host answers, so that the others are left alone


def connect_to_first(parameters: Parameters, connect: Callable[[Parameters], C]) -> C:
    attempts = list(_attempts(parameters))
    if len(attempts) == 1:
        return connect(attempts[0])
    started: list[Future[C]] = []
    winner = None
    try:
        for number, attempt in enumerate(attempts):
            if number == len(started):
                started.append(_start(connect, attempt))
            if not wait([started[number]], HEAD_START).done:
                started += [_start(connect, later) for later in attempts[len(started) :]]
            if started[number].exception() is None:
                winner = started[number]
                return winner.result()
    finally:
        for each in started:
            if each is not winner:
                each.add_done_callback(_close)
    error = started[0].exception()
    assert error is not None
    error.args = ("; ".join(dict.fromkeys(str(each.exception()).strip() for each in started)),)
    raise error


def _start(connect: Callable[[Parameters], C], attempt: Parameters) -> Future[C]:
    outcome: Future[C] = Future()

    def run() -> None:
        try:
            outcome.set_result(connect(attempt))
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="jobkeel-connect", daemon=True).start()
    except RuntimeError:  # the interpreter is exiting
        run()
    return outcome


def _close(outcome: Future[C]) -> None:
    if outcome.exception() is None:
        discard(outcome.result())


def _attempts(parameters: Parameters) -> Iterator[Parameters]:
    """One for each address of each host."""
    has_service = "service" in parameters or "PGSERVICE" in os.environ
    hosts, addresses, ports = (
        str(parameters.get(name) or os.environ.get(f"PG{name.upper()}", "")).split(",")
        for name in ("host", "hostaddr", "port")
    )
    count = max(len(hosts), len(addresses))
    # Only libpq reads a service's file. It also has the words for lists that do not match.
    if has_service or len(ports) not in (1, count):
        yield parameters
        return
    places = list(zip_longest(hosts, addresses, ports * (count // len(ports)), fillvalue=""))
    if parameters.get("load_balance_hosts") == "random":
        random.shuffle(places)
    for host, given, port in places:
        for address in [given] if given else _addresses(host):
            yield parameters | {"host": host, "hostaddr": address, "port": port}


def _addresses(host: str) -> list[str]:
    """An empty one leaves the host to the driver: a socket's folder, or a name that is unknown."""
    if not host or host.startswith(("/", "@")):
        return [""]
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return [""]
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
