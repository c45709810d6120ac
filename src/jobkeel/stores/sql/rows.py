"""The rows that one commit deletes and inserts, worked out before its transaction begins."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, itemgetter

from jobkeel.model.changes import Changes
from jobkeel.model.grouping import alike, failure_tallies
from jobkeel.model.records import Record, encode_record, failure_label
from jobkeel.stores.sql.database import Database, Row

NEW_LIVE = "id, name, queue, state, lane, place, token, worker, body"
LIVE = f"serial, {NEW_LIVE}"
TALLY = "queue, state, name, amount"
FAILURE_TALLY = "name, amount"
LABEL = "label, position, job"
NEW_CELL = "name, version, due, value"


def done_rows(jobs: Sequence[Record]) -> list[Row]:
    return [
        (
            job.serial,
            job.id,
            job.name,
            job.queue,
            str(job.state),
            job.finished,
            job.expires,
            job.token,
            encode_record(job),
        )
        for job in jobs
    ]


def live_rows(database: Database, jobs: Sequence[Record]) -> list[Row]:
    body = database.live_body
    return [
        (j.id, j.name, j.queue, str(j.state), j.lane, j.rank, j.token, j.worker, body(j))
        for j in jobs
    ]


def size_of(rows: Sequence[Row]) -> int:
    """The bytes in their last column, which is the only one that can be large."""
    return sum(map(len, map(itemgetter(-1), rows)))


def _tally_rows(entering: Sequence[Record], leaving: Sequence[Record]) -> list[Row]:
    if not entering and not leaving:
        return []
    tallies: Counter[Row] = Counter()
    for sign, jobs in ((1, entering), (-1, leaving)):
        for kind, group in alike(jobs, attrgetter("queue", "state", "name")).items():
            tallies[kind] += sign * len(group)
    return [(queue, str(state), name, n) for (queue, state, name), n in tallies.items() if n]


class Rows:
    """Old jobs and all cells are in order of key, so that commits take their locks in one order."""

    def __init__(self, database: Database, changes: Changes) -> None:
        self.old_cells = sorted([(cell.key, cell.version) for cell in changes.old_cells])
        # An absent row cannot be locked. So a cell that must stay absent is inserted and deleted.
        self.absent_cells = [(key, 0) for key, read in changes.read_cells.items() if read is None]
        self.new_cells: list[Row] = [(c.key, c.version, c.due, c.value) for c in changes.new_cells]
        self.new_cells += [(*pair, None, b"") for pair in self.absent_cells]
        self.new_cells.sort(key=itemgetter(0))

        old = [before for before, _ in changes.replaced] + changes.deleted
        old.sort(key=attrgetter("id"))
        self.old_live = [job for job in old if job.finished is None]
        self.old_done = [job for job in old if job.finished is not None]
        self.old_labels = [(label, job.serial) for job in changes.deleted for label in job.labels]

        self.new_labels: list[Row] = []  # of jobs that have a serial already
        unfinished, ending, amended = [], [], []
        for before, job in changes.replaced:
            if job.finished is None:
                unfinished.append(job)
            elif before.finished is None:
                ending.append(job)
            else:
                amended.append(job)
            if before.failure_group != job.failure_group:
                self._relabel(before, job)
        rows = zip(unfinished, live_rows(database, unfinished), strict=True)
        self.live: list[Row] = [(job.serial, *row) for job, row in rows]
        ending.sort(key=attrgetter("serial"))  # an index grows fastest at its end
        self.copies, uncopied = database.copies(ending)
        self.done = done_rows(uncopied + amended)

        # Every added job goes to the live table, which gives the serials, even if it is finished.
        self.added = live_rows(database, changes.added)
        self.need_serials = [job for job in changes.added if job.finished or job.has_labels]
        added_finished = [job for job in self.need_serials if job.finished]
        entering = ending + amended + added_finished
        self.tallies = _tally_rows(entering, self.old_done)
        self.failure_tallies: list[Row] = [*failure_tallies(entering, self.old_done).items()]
        self.size = size_of(self.new_cells + self.live + self.done + self.added)

    def _relabel(self, before: Record, job: Record) -> None:
        if before.failure_group:
            self.old_labels.append((failure_label(before.failure_group), job.serial))
        if job.failure_group:
            self.new_labels.append((failure_label(job.failure_group), job.serial, job.id))
