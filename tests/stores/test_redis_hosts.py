"""Redis as hosts provide it: behind Sentinel, in a cluster, on a socket, with TLS and an ACL."""

import itertools
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from jobkeel import App
from jobkeel.doctor.examination import examine
from jobkeel.errors import StoreError, StoreUnavailable
from jobkeel.model.changes import Changes
from jobkeel.model.records import Record
from jobkeel.stores.redis import server as redis_server
from jobkeel.stores.urls import open_store
from jobkeel.web.problems import describe
from tests.stores.test_redis import READS
from tests.support.backends import Backend
from tests.support.project import Project
from tests.support.redis_groups import (
    REPLICATED,
    SERVICE,
    ClusterGroup,
    PrivateSentinel,
    SentinelGroup,
    ask,
)
from tests.support.servers import PrivateRedis, free_port, self_signed
from tests.support.stores import add, cell, claim, finishing, ids, job
from tests.support.waiting import wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "backends.md"


def opened(url, prefix="jobkeel"):
    return closing(open_store(url, prefix))


def add_account(server, *more):
    """The account of the manual, word for word."""
    (command,) = re.findall(r"^ACL SETUSER [^`]+", MANUAL.read_text(), re.MULTILINE)
    ask(server, *command.split(), *more)
    return "jobs:password@"


def use_everything(store):
    with closing(store.listen()) as listener:
        store.migrate()
        store.commit(Changes(added=[job(), job()], new_cells=[cell("a", due=1.0)]))
        assert listener.wait(30)
    store.commit(finishing(claim(store, 1)))
    store.notify()
    assert all(read(store) for read in READS.values())
    assert store.now() > 0
    assert len(store.cells(["a"])) == len(store.server.whole_hashes("cell-values")[0]) == 1
    assert len(list(store.snapshot())) == 3


@contextmanager
def load(jobs):
    """Enqueues all the while. It gives the numbers and handles of those that were accepted."""
    accepted, is_over = [], threading.Event()

    def produce():
        for number in range(20_000):
            with suppress(StoreUnavailable):
                accepted.append((number, jobs.step.enqueue(number)))
            if is_over.wait(0.003):
                return

    with ThreadPoolExecutor(1) as thread:
        producing = thread.submit(produce)
        try:
            yield accepted
        finally:
            is_over.set()
        producing.result()


def wait_for_more(accepted):
    enough = len(accepted) + 20
    wait_until(lambda: len(accepted) > enough)


def test_the_manuals_account_is_enough_on_a_socket_and_as_valkey():
    with PrivateRedis(options=("--unixsocket", "redis.sock")) as server:
        account, path = add_account(server), server.folder / "redis.sock"
        urls = (
            f"valkey://{account}127.0.0.1:{server.port}/1",
            f"unix://{account}{path}?db=2",
            f"redis+socket://{account}{path}?virtual_host=3",
        )
        for url in urls:
            with opened(url) as store:
                use_everything(store)
        with closing(App(urls[0])) as app:
            assert "redis" in {each.check for each in examine(app, 60) if each.level == "ok"}
        assert ask(server, "ACL", "LOG") == []
        assert set(server.client().info("keyspace")) == {"db1", "db2", "db3"}


def test_what_asks_for_tls_gets_it_or_nothing(tmp_path):
    (certificate, key), port, sentinel_port = self_signed(tmp_path), free_port(), free_port()
    tls = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    trust = f"ssl_ca_certs={certificate}&ssl_cert_reqs=CERT_REQUIRED"
    with PrivateRedis(options=("--tls-port", port, *tls)) as server:
        for scheme in ("redis+ssl", "redis+tls", "valkeys"):
            with opened(f"{scheme}://127.0.0.1:{port}?{trust}") as store:
                add(store, job())
        with opened(f"rediss://localhost:{port}?ssl_cert_reqs=CERT_NONE") as store:
            assert sum(store.counts().values()) == 3
        for unproven in (
            f"redis+ssl://localhost:{port}?{trust}",
            f"rediss+sentinel://localhost:{port}/jobs?{trust}",
            f"rediss+cluster://127.0.0.1:{port}",
        ):
            with opened(unproven) as store, pytest.raises(StoreUnavailable, match="verify failed"):
                store.now()

        server.port, plain_port = port, server.port
        options = ("--tls-port", sentinel_port, *tls, "--tls-replication", "yes")
        with PrivateSentinel(server, 1, (*options, "--tls-ca-cert-file", certificate)) as sentinel:
            server.port = plain_port
            url = f"rediss+sentinel://{add_account(server)}127.0.0.1:{sentinel_port}/jobs/4?{trust}"
            for _ in range(5):  # the session tickets race with the first command
                with opened(url) as store:
                    store.now()
            ask(sentinel, "ACL", "SETUSER", "default", ">s3cret")
            with opened(url) as store, pytest.raises(StoreUnavailable, match="sentinel_password"):
                store.now()
            with opened(f"{url}&sentinel_password=s3cret") as store:
                use_everything(store)


def test_a_server_that_is_refused_is_no_fault_of_the_request():
    with PrivateRedis(options=REPLICATED) as server:
        with opened(server.url + "?durable=false") as store:
            store.now()  # one process's consent is no pass for the others
        for policy in ("noeviction", "allkeys-lru"):
            ask(server, "CONFIG", "SET", "maxmemory-policy", policy)
            with opened(server.url) as store, pytest.raises(StoreError) as caught:
                store.now()
            assert describe(caught.value)[0]["status"] == 503


def test_work_goes_on_when_sentinel_replaces_a_dead_primary(tmp_path):
    with SentinelGroup() as group, socket.create_server(("127.0.0.1", 0)) as silent:
        with closing(Project(tmp_path, Backend("redis", group.url, "jobkeel"))) as project:
            jobs, worker = project.load("stores/apps/step"), project.worker()
            with load(jobs) as accepted:
                wait_until(lambda: jobs.app.counts()["succeeded"] > 20)
                replicated = list(accepted)
                group.wait_for_replica()
                old = group.primary
                old.kill()
                first_after = len(accepted) + 1  # one may have been on its way
                group.replace_dead_primary(old)
                wait_for_more(accepted)
            for number, handle in replicated + accepted[first_after:]:
                assert handle.result(60) == number
            assert worker.poll() is None

        # The new primary has no replica. A new process uses it, past a Sentinel that is silent.
        url = group.url.replace("//", f"//127.0.0.1:{silent.getsockname()[1]},")
        with closing(App(url)) as app:
            for has_file, risk in (("no", "a crash loses jobs"), ("yes", "cannot replace it")):
                ask(group.primary, "CONFIG", "SET", "appendonly", has_file)
                (finding,) = (each for each in examine(app, 60) if each.check == "redis")
                assert finding.level == "warning"
                assert risk in finding.message
        with (
            opened(group.url.replace(SERVICE, "other")) as store,
            pytest.raises(StoreUnavailable, match="no service named other"),
        ):
            store.now()


def test_open_connections_leave_a_primary_that_was_replaced_while_alive():
    with SentinelGroup() as group, opened(group.url) as store:
        old, new = group.servers
        add(store, job())
        group.replace_living_primary()
        ask(old, "ACL", "SETUSER", "default", "-replicaof", "-slaveof")  # as if out of reach

        def writes_to_the_new_primary():
            # Not read back through the store: it may move between the write and the read.
            written = job()
            store.commit(Changes(added=[written]))
            return ask(new, "HEXISTS", "{jobkeel}:job-stamps", written.id)

        wait_until(writes_to_the_new_primary)
        assert ask(old, "ROLE")[0] == b"master"


@pytest.fixture(scope="module")
def cluster():
    with ClusterGroup() as group:
        yield group


class TestCluster:
    def url(self, node, account=""):
        return f"redis+cluster://{account}127.0.0.1:{node.port}"

    def test_any_node_leads_to_the_slot_and_a_plain_url_names_the_cure(self, cluster):
        (account,) = {add_account(node, "+cluster|slots") for node in cluster.nodes}
        with opened(self.url(cluster.nodes[1], account)) as store:
            use_everything(store)
        with (
            opened(cluster.nodes[1].url) as store,
            pytest.raises(StoreUnavailable, match=r"redis\+cluster://"),
        ):
            store.now()

    def test_each_job_runs_once_while_the_slot_moves_under_load(self, cluster, tmp_path):
        backend = Backend("redis", self.url(cluster.nodes[0]), "busy")
        with closing(Project(tmp_path, backend)) as project:
            jobs, worker = project.load("stores/apps/step"), project.worker()
            with load(jobs) as accepted:
                wait_until(lambda: jobs.app.counts()["succeeded"])
                for source, target in itertools.permutations(cluster.nodes):
                    assert len(list(cluster.move_slot("busy", source, target))) > 5
                    wait_for_more(accepted)
            assert [number for number, _ in accepted] == list(range(len(accepted)))
            wait_until(lambda: jobs.app.counts()["succeeded"] == len(accepted))
            stored = [j for j in jobs.app.connection().store.snapshot() if isinstance(j, Record)]
            assert [(int(each.result), each.runs) for each in stored] == [
                (number, 1) for number, _ in accepted
            ]
            assert "Traceback" not in worker.output

    def test_nothing_reads_or_writes_half_a_store(self, cluster, monkeypatch):
        monkeypatch.setattr(redis_server, "LONGEST_MOVE", 0.0)
        with opened(self.url(cluster.nodes[0]), "halves") as store:
            jobs = add(store, job(), job())
            for _ in cluster.move_slot("halves", *cluster.nodes):
                for use in (lambda s: add(s, job()), lambda s: claim(s, 1), READS["counts"]):
                    with pytest.raises(StoreUnavailable, match="slot to move"):
                        use(store)
            assert list(store.snapshot()) == jobs

    def test_a_backup_is_whole_if_the_slot_moves_during_its_scan(self, cluster, monkeypatch):
        with opened(self.url(cluster.nodes[0]), "scanned") as store:
            jobs = [job() for _ in range(12_000)]
            store.commit(Changes(added=jobs))
            move, asking = cluster.move_slot("scanned", *cluster.nodes), store.server.ask

            def ask_and_move(*command):
                reply = asking(*command)
                if command[:2] == ("HSCAN", "{scanned}:job-stamps"):
                    list(move)
                return reply

            monkeypatch.setattr(store.server, "ask", ask_and_move)
            assert ids(store.snapshot()) == ids(jobs)
