"""Compares the journals in the store with what the jobs of `durable` wrote down."""

from collections import Counter, defaultdict

from msgspec import json

from jobkeel.model import entries
from jobkeel.model.cells import cell_value
from jobkeel.model.entries import Entry
from jobkeel.model.records import Record
from tests.chaos.checker import CLOCK_ERROR
from tests.chaos.terms import CHILDREN, NAP, SIGNALS, STEPS


class DurableChecker:
    """It takes what concerns those jobs, and leaves the rest in `other_items` and `other_notes`."""

    def __init__(self, snapshot, notes):
        items = {item.id if isinstance(item, Record) else item.key: item for item in snapshot}
        self.jobs = {
            key: items.pop(key)
            for key, item in list(items.items())
            if isinstance(item, Record) and item.name.startswith("durable.")
        }
        self._entries = defaultdict(dict)  # by journal, then by key
        for key in [key for key in items if key.startswith(entries.ENTRY)]:
            entry = cell_value(items.pop(key), Entry)
            whole = cell_value(items.pop(entry.part.cell), Entry) if entry.part else entry
            self._entries[key.split(":")[1]][key] = whole
        self._notes = defaultdict(list)  # by job and event
        for note in notes:
            if "durable" in note:
                self._notes[note["durable"], note["event"]].append(note)
        self._children = defaultdict(list)
        for job in self.jobs.values():
            self._children[job.parent and job.parent.job].append(job)
        self.parents = self._children.pop(None, [])
        self.other_items = list(items.values())
        self.other_notes = [note for note in notes if "durable" not in note]

    def violations(self):
        """Each as "rule: what happened"."""
        rules = {
            "steps": self._no_saved_step_ran_again,
            "sleeps": self._it_slept_long_enough,
            "signals": self._each_signal_came_once_and_in_order,
            "children": self._each_child_was_enqueued_once,
        }
        return [f"durable: {found}" for found in self._each_job_ended_well()] + [
            f"{name}: {job.name} {job.id} {found}"
            for name, rule in rules.items()
            for job in self.parents
            for found in rule(job)
        ]

    def _each_job_ended_well(self):
        for job in self.jobs.values():
            is_worn_out = job.error is not None and job.error.type in ("Crashed", "ParentEnded")
            if job.state != "succeeded" and not is_worn_out:
                yield f"{job.name} {job.id} is {job.state} ({job.error})"
        noted = {job for job, _ in self._notes} | self._children.keys()
        yield from (f"{job} was accepted or ran, but is gone" for job in noted - self.jobs.keys())
        owned = {entries.journal_id(job) for job in self.jobs.values()}
        yield from (f"the journal {each} has no job" for each in self._entries.keys() - owned)

    def _stored(self, job):
        return self._entries.get(entries.journal_id(job), {})

    def _no_saved_step_ran_again(self, job):
        steps = [each for each in self._stored(job).values() if each.kind == "step"]
        stored = {json.decode(each.value).strip() for each in steps if not each.error}
        for number in range(STEPS):
            runs = [each for each in self._notes[job.id, "step"] if each["number"] == number]
            kept = [each for each in runs if each["value"] in stored]
            given = {e["value"] for e in self._notes[job.id, "saved"] if e["number"] == number}
            if len(kept) > 1 or (not kept and job.state == "succeeded"):
                yield f"has {len(kept)} saved results of step {number}"
            if unsaved := given - stored:
                yield f"got {unsaved} from step {number}, which is not saved"
            # An earlier attempt may still run it, on a worker that was frozen and has lost the job.
            for first in kept[:1]:
                if any(each is not first and each["attempt"] >= first["attempt"] for each in runs):
                    yield f"ran step {number} again after attempt {first['attempt']} had saved it"

    def _it_slept_long_enough(self, job):
        if woke := self._notes[job.id, "woke"]:
            slept = woke[0]["time"] - self._notes[job.id, "sleeps"][0]["time"]
            if slept < NAP - CLOCK_ERROR:
                yield f"slept for {slept:.2f} s"

    def _each_signal_came_once_and_in_order(self, job):
        """The signal in each place has that place as its value."""
        received = sorted({(e["place"], e["value"]) for e in self._notes[job.id, "received"]})
        count = SIGNALS if job.state == "succeeded" else len(received)
        if received != [(place, place) for place in range(count)]:
            yield f"received {received}, as places and values"
        queue = entries.signals_prefix(entries.journal_id(job))
        left = [bytes(e.value) for key, e in self._stored(job).items() if key.startswith(queue)]
        if job.state == "succeeded" and (left or job.journal.unreceived):
            yield f"has received all, but has {left} left, and counts {job.journal.unreceived}"

    def _each_child_was_enqueued_once(self, job):
        children = self._children.get(job.id, [])
        started = {each.child for each in self._stored(job).values() if each.kind == "child"}
        if started != {child.id for child in children}:
            yield f"has saved the children {started}, but {len(children)} are stored"
        if job.state == "succeeded":
            names = Counter(child.name for child in children)
            results = [json.decode(c.result) for c in children if c.name == "durable.child"]
            if names != {"durable.child": CHILDREN, "durable.sender": 1}:
                yield f"has the children {dict(names)}"
            elif json.decode(job.result) != sorted(results):
                yield f"gathered {bytes(job.result)}, but its children gave {results}"
