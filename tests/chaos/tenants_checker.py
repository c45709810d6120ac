"""The rules that the jobs of `tenants` must keep, beyond those of every job."""

from bisect import bisect_left
from collections import defaultdict

from msgspec import json

from jobkeel.model.records import Record
from tests.chaos.checker import MISHAPS, START_LAG
from tests.chaos.tenants import CALL_SIZE, TOKENS, WINDOW


def overfull_windows(checker):
    counted = set(map(id, checker.runs_under_limit("costed")))
    starts = sorted(
        (run.start, json.decode(job.args)["cost"])
        for job in checker.by_name["costed"]
        for run in checker.runs.get(job.id, {}).values()
        if id(run) in counted
    )
    for place, (first, _) in enumerate(starts):
        end = bisect_left(starts, (first + WINDOW - START_LAG,))
        spent = sum(cost for _, cost in starts[place:end])
        if spent > TOKENS:
            yield f"cost: jobs that cost {spent} started in one window, from {first:.2f}"


class BulkChecker:
    """It takes what concerns bulk jobs, and leaves the rest in `other_items` and `other_notes`."""

    def __init__(self, items, notes):
        self.jobs, self.other_items = {}, []
        for item in items:
            if isinstance(item, Record) and item.name == "bulk":
                self.jobs[item.id] = item
            else:
                self.other_items.append(item)
        self._notes = defaultdict(list)
        for note in notes:
            self._notes[note["event"] if "bulk" in note else None].append(note)
        self.other_notes = self._notes[None]

    def violations(self):
        return [f"bulk: {found}" for found in self._findings()]

    def _findings(self):
        calls = {note["bulk"]: note["items"] for note in self._notes["call"]}
        alone = {items[0] for items in calls.values() if len(items) == 1}
        for call, items in calls.items():
            if len(items) > CALL_SIZE or len(set(items)) < len(items):
                yield f"the call {call} had {items}"
        stored = {json.decode(job.args)["items"]: job for job in self.jobs.values()}
        noted = {
            item for note in self._notes["accepted"] + self._notes["call"] for item in note["items"]
        }
        yield from (f"{item} was accepted or ran, but is gone" for item in noted - stored.keys())
        for item, job in stored.items():
            if job.error is not None and job.error.type == "Crashed":
                continue
            spent = [each.outcome for each in job.attempts if each.outcome not in MISHAPS]
            if spent != ["failed" if item.endswith("bad") else "succeeded"]:
                yield f"{job.id} ({item}) is {job.state} after the runs {spent}"
            elif job.state == "succeeded":
                own, call = json.decode(job.result).split()
                if own != item or item not in calls.get(call, ()):
                    yield f"{job.id} ({item}) has the result of {own}, from the call {call}"
            elif item not in alone:
                yield f"{job.id} ({item}) failed, but never ran alone"
