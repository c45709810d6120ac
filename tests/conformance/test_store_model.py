"""Random changes, after each of which the store must agree with two dictionaries."""

import random
from collections import Counter
from itertools import groupby

from msgspec.structs import replace

from jobkeel.model.changes import Changes, Query
from jobkeel.model.lanes import READY_PREFIX
from jobkeel.model.records import FINISHED, State
from tests.support import stores
from tests.support.stores import cell, claim, ids, job, moved

pytestmark = stores.every_store
store = stores.store
WRITABLE = [state for state in State if state is not State.RUNNING] + [State.READY] * 3


def positions(jobs):
    return sorted((each.rank, each.serial, each.lane) for each in jobs)


class Model:
    def __init__(self, store, seed):
        self.store, self.random = store, random.Random(seed)
        self.jobs, self.cells = {}, {}

    def some(self, items, most):
        return self.random.sample(list(items), min(len(items), self.random.randint(0, most)))

    def maybe(self, *values):
        return self.random.choice(values) if self.random.random() < 0.3 else None

    def standing(self):
        state = self.random.choice(WRITABLE)
        if state not in FINISHED:
            return {"state": state, "rank": self.random.choice([-1.0, 0.0, 0.0, 2.5])}
        finished = self.random.uniform(1, 10)
        return {"state": state, "finished": finished, "expires": self.maybe(finished + 1)}

    def commit(self):
        choose, changes = self.random.choice, Changes()
        for _ in range(self.random.randint(0, 6)):
            names = {"queue": choose("ab"), "name": choose("xy"), "tags": tuple(self.some("tu", 2))}
            changes.added.append(
                job(f"{self.random.getrandbits(40):x}", **names, **self.standing())
            )
        for stored in self.some(self.jobs.values(), 6):
            if self.random.random() < 0.2:
                changes.deleted.append(self.jobs.pop(stored.id))
            else:
                self.jobs[stored.id] = moved(stored, **self.standing())
                changes.replaced.append((stored, self.jobs[stored.id]))
        for key in sorted(self.some([kind + n for kind in "pq" for n in "1234"], 3)):
            if key in self.cells:
                changes.old_cells.append(self.cells.pop(key))
            if self.random.random() < 0.7:
                self.cells[key] = cell(key, due=choose([None, self.random.uniform(1, 10)]))
                changes.new_cells.append(self.cells[key])
        self.store.commit(changes)
        serials = {each.id: each.serial for each in self.store.jobs(ids(changes.added))}
        self.jobs |= {each.id: replace(each, serial=serials[each.id]) for each in changes.added}

    def lane(self, lane):
        waiting = [each for each in self.jobs.values() if each.lane == lane and not each.worker]
        return sorted(waiting, key=lambda each: (each.rank, each.serial))

    def ready_lanes(self):
        return sorted({j.lane for j in self.jobs.values() if j.lane.startswith(READY_PREFIX)})

    def claim(self):
        for lane in self.some(self.ready_lanes(), 1):
            worker, front = self.random.choice(["v", "w"]), self.lane(lane)[:2]
            assert sorted(ids(claim(self.store, 2, worker, lane))) == sorted(ids(front))
            for each in front:
                raised = {"token": each.token + 1, "claim": each.token + 1}
                self.jobs[each.id] = replace(each, state=State.RUNNING, worker=worker, **raised)

    def check_jobs(self):
        store, jobs = self.store, self.jobs.values()
        assert {each.id: each for each in store.jobs(list(self.jobs))} == self.jobs
        assert store.counts() == Counter((each.queue, each.state) for each in jobs)
        depth, lanes = self.random.randint(1, 3), self.ready_lanes()
        fronts = [each for lane in lanes for each in self.lane(lane)[:depth]]
        assert sorted(store.heads(depth, lanes)) == positions(fronts)
        assert sorted(store.ready_heads()) == positions(
            j for at in lanes for j in self.lane(at)[:1]
        )
        for lane in lanes:
            firsts = [next(run) for _, run in groupby(self.lane(lane), lambda each: each.rank)]
            assert store.rank_heads([lane], depth) == firsts[:depth]
        assert store.lane("w", 3, 0.0) == [each for each in self.lane("w") if each.rank <= 0][:3]
        over = sorted((j for j in jobs if j.expires and j.expires <= 7), key=lambda j: j.expires)
        assert store.expired(7, 3) == over[:3]

    def check_search(self):
        query = Query(
            states=tuple(self.some(State, 4) or State),
            queue=self.maybe(*"ab"),
            name=self.maybe(*"xy"),
            label=self.maybe("tag:t", "tag:u"),
            worker=self.maybe("v", None, None),
            id_prefix=self.maybe("a", "1", None, None),
            finished_before=self.maybe(5.0, None),
            before=self.maybe(0, *(each.serial for each in self.jobs.values())),
            limit=self.random.choice([1, 3, 100]),
        )
        matches = sorted(filter(query.matches, self.jobs.values()), key=lambda j: -j.serial)
        assert self.store.search(query) == matches[: query.limit], query

    def check_cells(self):
        prefix = self.random.choice(["", "p", "q"])
        cells = [each for key, each in sorted(self.cells.items()) if key.startswith(prefix)]
        assert self.store.scan_cells(prefix, 5) == cells[::-1][:5]
        due = sorted((c for c in cells if c.due and c.due <= 7), key=lambda each: each.due)
        assert self.store.due_cells(7, 2, [prefix]) == due[:2]


def test_the_store_agrees_with_a_model(store):
    model = Model(store, seed=1)
    for _ in range(50):
        model.commit()
        model.claim()
        model.check_jobs()
        model.check_cells()
        for _ in range(5):
            model.check_search()
