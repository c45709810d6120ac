import time
from contextlib import closing

import pytest

from jobkeel.model.changes import Changes
from jobkeel.stores.sql import mysql, postgres
from tests.support import proxy
from tests.support.stores import another_store, cell

TIMEOUT = 1.5


@pytest.mark.backends("postgres", "mysql")
def test_a_large_write_and_read_may_outlast_the_reply_timeout(backend, monkeypatch):
    def delay(data, marker):
        time.sleep(len(data) / 1e7)

    for dialect in (mysql, postgres):
        monkeypatch.setattr(dialect, "REPLY_TIMEOUT", TIMEOUT)
    monkeypatch.setattr(proxy, "_holds", delay)  # it sees each request twice
    monkeypatch.setattr(proxy.Proxy, "_is_doomed_reply", lambda _, data: delay(2 * data, None))
    cells = [cell(f"c{number}", b"x" * 2**20) for number in range(8)]
    with proxy.Proxy(backend.url) as link, closing(another_store(backend, link.url)) as store:
        store.commit(Changes(new_cells=cells))
        assert store.scan_cells("c", 9) == cells[::-1]
