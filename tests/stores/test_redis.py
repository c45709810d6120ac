import os
from contextlib import closing
from hashlib import sha1

import pytest

from jobkeel.errors import StoreError, StoreFull, StoreUnavailable
from jobkeel.model.changes import Changes, Query
from jobkeel.model.records import State
from jobkeel.stores.redis.server import SCRIPTS
from jobkeel.stores.urls import open_store
from tests.support import stores
from tests.support.backends import Backend
from tests.support.piles import pile_under_dashboard
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.servers import PrivateRedis, free_port, self_signed
from tests.support.stores import LANE, add, another_store, cell, claim, finishing, ids, job
from tests.support.waiting import wait_until

store = stores.store
READS = {
    "heads": lambda store: store.ready_heads(),
    "jobs": lambda store: store.lane(LANE, 5),
    "fronts": lambda store: store.fronts(1, [LANE]),
    "ranks": lambda store: store.rank_heads([LANE], 1),
    "ranges": lambda store: store.scan_cells("a", 1),
    "due": lambda store: store.due_cells(9, 5, [""]),
    "counts": lambda store: store.counts(),
    "newest": lambda store: store.search(Query()),
}


@pytest.fixture
def server():
    with PrivateRedis() as private:
        yield private


def opened(server, options=""):
    return open_store(server.url + options, "jobkeel")


def test_a_server_that_can_evict_jobs_is_refused(server):
    server.client().config_set("maxmemory-policy", "allkeys-lru")
    for options in ("", "?durable=false"):
        with pytest.raises(StoreError, match=r"maxmemory-policy allkeys-lru.*noeviction"):
            add(opened(server, options), job())
    assert server.client().dbsize() == 0


def test_a_policy_that_evicts_only_expiring_keys_cannot_touch_jobs(server):
    client = server.client()
    client.config_set("maxmemory-policy", "volatile-lru")
    jobs = [job(tags=("t",)), job(state=State.SUCCEEDED, expires=1.0)]
    opened(server).commit(Changes(added=jobs, new_cells=[cell("a", due=1.0)]))
    assert {(key[:10], client.ttl(key)) for key in client.scan_iter()} == {(b"{jobkeel}:", -1)}


def test_a_server_that_forgets_in_a_crash_needs_a_replica_or_consent():
    with PrivateRedis(options=("--appendonly", "no", "--repl-diskless-sync-delay", 0)) as server:
        with pytest.raises(StoreError, match=r"appendonly yes.*\?durable=false"):
            opened(server).now()
        add(opened(server, "?durable=false"), job())
        with PrivateRedis(options=("--replicaof", "127.0.0.1", server.port)) as replica:
            wait_until(lambda: replica.client().dbsize())
            store = opened(server)
            add(store, job())
            with pytest.raises(StoreUnavailable, match="read only"):
                add(opened(replica), job())
        wait_until(lambda: server.client().info()["connected_slaves"] == 0)
        store.close()
        assert store.counts() == {("default", State.READY): 2}


def test_a_restricted_account_is_enough(server):
    rules = "on >s3cret ~{jobkeel}:* resetchannels +@all -@dangerous -scan +info"
    server.client().execute_command("ACL", "SETUSER", "jobs", *rules.split())
    store = open_store(server.url.replace("//", "//jobs:s3cret@"), "jobkeel")
    store.commit(Changes(added=[job(), job()], new_cells=[cell("a", due=1.0)]))
    store.commit(finishing(claim(store, 1)))
    assert all(read(store) for read in READS.values())
    assert len(list(store.snapshot())) == 3
    with pytest.raises(StoreUnavailable, match="password") as caught:
        open_store(server.url.replace("//", "//jobs:wr0ng@"), "jobkeel").now()
    assert "wr0ng" not in str(caught.value)


def test_tls_verifies_the_server(tmp_path):
    (certificate, key), port = self_signed(tmp_path), free_port()
    files = ("--tls-cert-file", certificate, "--tls-key-file", key)
    with PrivateRedis(options=("--tls-port", port, *files, "--tls-auth-clients", "no")):
        store = open_store(f"rediss://127.0.0.1:{port}?ssl_ca_certs={certificate}", "jobkeel")
        listener = store.listen()
        assert not listener.wait(0.01)
        add(store, job(args=b'"%s"' % (b"x" * 200_000)))
        assert listener.wait(30)
        listener.close()
        for unproven in (f"127.0.0.1:{port}", f"localhost:{port}?ssl_ca_certs={certificate}"):
            with pytest.raises(StoreUnavailable, match="certificate verify failed"):
                open_store(f"rediss://{unproven}", "jobkeel").now()


def test_jobs_outlive_a_crash_and_scripts_are_sent_again(server):
    store = opened(server)
    jobs = add(store, job(), job())
    (running,) = claim(store, 1)
    server.kill()
    server.start()
    with pytest.raises(StoreUnavailable):
        store.now()
    assert store.jobs(ids(jobs)) == [running, jobs[1]]


def test_a_server_that_is_loading_is_unavailable_and_not_misconfigured(server):
    client = server.client()
    client.mset({f"filler:{number}": os.urandom(2000) for number in range(300)})
    client.bgrewriteaof()
    wait_until(
        lambda: client.info()["aof_rewrites"] and not client.info()["aof_rewrite_in_progress"]
    )
    server.stop()
    server.options = ("--key-load-delay", 100_000, "--loading-process-events-interval-bytes", 1024)
    server.answers = lambda: (server.folder / "log").read_text().count("Server initialized") == 2
    server.start()
    with pytest.raises(StoreUnavailable, match="loading"):
        opened(server).now()


@pytest.mark.backends("redis")
def test_no_script_runs_twice_when_its_reply_is_lost(backend, store):
    writes = {"commit": lambda store: add(store, job()), "claim": lambda store: claim(store, 1)}
    reads = READS | {"failures": lambda store: store.failure_counts(5)}
    others = "shared", "migrate", "snapshot"  # the last two are safe to run twice
    assert {path.stem for path in SCRIPTS.iterdir()} == {*others, *writes, *reads}
    store.commit(Changes(added=[job(), job()], new_cells=[cell("a", due=1.0)]))
    with Proxy(backend.url) as proxy:
        distant = another_store(backend, proxy.url)
        for name, use in (writes | reads).items():
            answer = use(distant)
            source = (SCRIPTS / "shared.lua").read_bytes() + (SCRIPTS / f"{name}.lua").read_bytes()
            proxy.drop_reply_to(sha1(source).hexdigest().encode())
            with pytest.raises(StoreUnavailable):
                use(distant)
            assert name in writes or use(distant) == answer
    assert store.counts() == {("default", State.READY): 2, ("default", State.RUNNING): 2}
    assert len(store.search(Query(worker="worker"))) == 2


def fill_up(server):
    client = server.client()
    client.set("ballast", b"x" * 8_000_000)
    client.config_set("maxmemory", 6_000_000)


def test_a_full_server_refuses_a_whole_commit_and_can_be_backed_up(server):
    store, old = opened(server), cell("old")
    store.commit(Changes(added=[job()], new_cells=[old]))
    before = list(store.snapshot())
    fill_up(server)
    with pytest.raises(StoreFull, match="maxmemory"):
        store.commit(Changes(added=[job(), job()], old_cells=[old], new_cells=[cell("new")]))
    assert list(store.snapshot()) == before


def test_workers_drain_a_full_server(server, tmp_path):
    project = Project(tmp_path, Backend("redis", server.url))
    try:
        jobs = project.load("stores/apps/step")
        calls = [jobs.step.bind(number) for number in range(300)]
        batch = jobs.app.batch(calls, then=jobs.step.bind(-1)).enqueue()
        fill_up(server)
        with pytest.raises(StoreFull):
            jobs.step.enqueue(0)
        project.worker()
        wait_until(lambda: jobs.app.counts()["succeeded"] == 301)
        assert jobs.app.get_batch(batch.id).succeeded == 300
        server.client().delete("ballast")
        assert jobs.step.enqueue(7).result(30) == 7
    finally:
        project.close()


def test_a_commit_takes_few_commands_and_a_search_reads_little():
    with PrivateRedis(options=("--appendonly", "no")) as server:
        store, client = opened(server, "?durable=false"), server.client()
        rare = job("rare", State.FAILED, name="rare", queue="rare", tags=("t", "rare"))
        store.commit(Changes(added=[rare, *(job(tags=("t",)) for _ in range(100_000))]))
        store.commit(finishing(claim(store, 2000)))
        assert client.info()["total_commands_processed"] < 1000
        client.config_resetstat()
        assert sum(store.counts().values()) == 100_001
        for query in (
            Query(name="rare"),
            Query(queue="rare"),
            Query(label="tag:rare"),
            Query(label="tag:t", name="rare"),
            Query(label="tag:t", states=(State.FAILED,)),
            Query(id_prefix="ra"),
            Query(before=2),
        ):
            assert ids(store.search(query)) == ["rare"]
        assert len(store.search(Query(id_prefix="job", limit=5))) == 5
        assert client.info()["total_net_output_bytes"] < 50_000


def test_pages_and_claims_ask_no_more_as_finished_jobs_pile_up():
    with (
        PrivateRedis(options=("--appendonly", "no")) as server,
        closing(Backend("redis", server.url + "?durable=false").app()) as app,
        pile_under_dashboard(app) as (grow, visits),
    ):
        client = server.client()

        def cost(visit):
            client.config_resetstat()
            visit()
            info = client.info()  # the commands include those that scripts call
            return info["total_commands_processed"], info["total_net_output_bytes"]

        grow(400)
        few = {name: cost(visit) for name, visit in visits.items()}
        grow(6000)
        for name, visit in visits.items():
            commands, size = cost(visit)
            assert commands < few[name][0] + 20, name
            assert size < few[name][1] * 1.5 + 2000, name


def test_deleting_everything_leaves_no_keys(server):
    store, cells = opened(server), [cell("a", due=1.0)]
    jobs = [job(state=state, tags=("t",)) for state in State if state is not State.RUNNING]
    store.commit(Changes(added=[*jobs, job()], new_cells=cells))
    store.commit(finishing(claim(store, 2)[:1], expires=1.0))
    store.commit(Changes(deleted=store.search(Query()), old_cells=cells))
    kept = [b"{jobkeel}:durable", b"{jobkeel}:format", b"{jobkeel}:serial"]
    assert sorted(server.client().keys()) == kept
