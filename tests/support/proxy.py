"""A loopback proxy that can add latency, cut connections, go silent, or drop a reply."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Proxy:
    """Stands before the server of `url`. Clients use `self.url`."""

    def __init__(self, url, latency=0.0):
        self.latency = latency  # seconds that each request is held for
        parts = urlsplit(url)
        self._server = (parts.hostname, parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        user = parts.netloc.rpartition("@")[0]
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = parts._replace(netloc=f"{user}@{address}" if user else address).geturl()
        self.refusing = False  # new connections are closed at once
        self.swallowing = False  # new connections are accepted, and then hear nothing
        self.dropped_replies = 0
        self._trigger = self._reply_trigger = self.silence_trigger = None
        self._links = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """Stop forwarding on the open connections, without closing them."""
        for link in list(self._links):
            link.silent = True

    def silence_at(self, marker):
        """Go silent instead of passing on the next request that holds these bytes."""
        self.silence_trigger = marker

    def cut(self):
        for link in list(self._links):
            link.close()

    def drop_reply_to(self, marker):
        """Pass on the next request that holds these bytes, then close instead of replying."""
        self._trigger = marker

    def drop_reply_with(self, marker):
        """Close instead of passing on the next reply that holds these bytes."""
        self._reply_trigger = marker

    @contextmanager
    def outage(self):
        self.refusing = True
        self.cut()
        try:
            yield
        finally:
            self.refusing = False

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def _is_doomed_reply(self, data):
        is_doomed = _holds(data, self._reply_trigger)
        if is_doomed:
            self._reply_trigger = None
        return is_doomed

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    link = _Link(client, socket.create_connection(self._server), self.swallowing)
                except OSError:
                    client.close()
                    continue
                self._links.add(link)
                if self.refusing:  # an outage began while it was connecting
                    link.close()
                for ends in ((link.client, link.server), (link.server, link.client)):
                    threading.Thread(target=self._pump, args=(link, *ends), daemon=True).start()

    def _pump(self, link, source, sink):
        with suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if source is link.client and _holds(data, self.silence_trigger):
                    self.silence_trigger = None
                    self.silence()
                if source is link.client and self.latency:
                    time.sleep(self.latency)
                if link.silent:
                    continue
                if source is link.server and (link.doomed or self._is_doomed_reply(data)):
                    self.dropped_replies += 1
                    break
                if source is link.client and _holds(data, self._trigger):
                    self._trigger, link.doomed = None, True
                sink.sendall(data)
        if not link.silent:
            link.close()
            self._links.discard(link)


def _holds(data, marker):
    """PyMySQL sends bytes in hexadecimal."""
    return marker is not None and (marker in data or marker.hex().encode() in data)


class _Link:
    def __init__(self, client, server, silent):
        self.client, self.server, self.silent, self.doomed = client, server, silent, False

    def close(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
