"""Lanes: the ordered lists in which unfinished jobs stand.

A ready job's lane spells out all that decides whether a worker can take it. So a worker
chooses among lanes, and never reads past jobs that are not for it.
"""

from functools import lru_cache
from typing import NamedTuple

from jobkeel.model.ids import digest
from jobkeel.model.parts import LARGE, input_size
from jobkeel.model.records import Fair, Record

SEPARATOR = "\x1f"
READY_PREFIX = "r"
READY_END = "s"  # ready lanes, and no others, sort from READY_PREFIX up to this
SCHEDULED = "t"
SUSPENDED = "z"  # those that also wait for a time stand in SCHEDULED
LINE_PREFIX = "l"
LONGEST_PARAMETERS = 1000  # bytes; they are part of a lane, which stores index

# A job that is lost once was most likely innocent, and goes on sharing a process.
ALONE_IN_PROCESS = 2
ALONE_IN_WORKER = 3

PLAIN, RECHECKED, SUSPECT, PRIME_SUSPECT = "", "screened", "suspect", "prime"


class ReadyLane(NamedTuple):
    queue: str
    name: str
    parameters: frozenset[str]
    isolation: str  # any isolation means that a job is claimed only for a slot that is free now
    sources: frozenset[str] = frozenset()  # the definitions of limits that its jobs have keys for
    size: int = 0  # about how many bytes each job has, if that is a lot
    fair: Fair | None = None
    call_size: int = 0  # the most of its jobs that may share a bulk call, if they say


def isolation_for(job: Record) -> str:
    if job.lost_runs >= ALONE_IN_WORKER:
        return PRIME_SUSPECT
    if job.lost_runs >= ALONE_IN_PROCESS:
        return SUSPECT
    return RECHECKED if needs_recheck(job) else PLAIN


def needs_recheck(job: Record) -> bool:
    """Whether the store must be consulted between the job's claim and its start."""
    if job.retry_until is not None or job.expiry is not None:
        return True
    return job.key is not None and job.key.mode == "started"


def ready_lane(job: Record) -> str:
    lane = SEPARATOR.join((READY_PREFIX, job.queue, job.name, job.parameters, isolation_for(job)))
    may_be_large = len(job.args) > LARGE or job.args_part or job.failure or job.failure_part
    if not (may_be_large or job.sources or job.fair or job.bulk):
        return lane
    size = input_size(job)
    more = [job.sources, str(size.bit_length() if size > LARGE else 0), "", ""]
    if job.fair and job.fair.key:
        more[2] = f"{job.fair.key}:{job.fair.weight:g}"
    if job.bulk:
        group = digest(job.bulk.group, *(limit.gate for limit in job.limits))[:12]
        more[3] = f"{job.bulk.size}:{group}"
    if any(more[2:]):
        return SEPARATOR.join((lane, *more))
    return lane if more[:2] == ["", "0"] else SEPARATOR.join((lane, *more[:2]))


def lanes_of_queue(queue: str) -> str:
    """What the ready lanes of this queue start with."""
    return SEPARATOR.join((READY_PREFIX, queue, ""))


@lru_cache(maxsize=4096)
def parameter_names(parameters: str) -> frozenset[str]:
    return frozenset(filter(None, parameters.split(",")))


@lru_cache(maxsize=32768)
def parse_ready_lane(lane: str) -> ReadyLane:
    _, queue, name, parameters, isolation, *more = lane.split(SEPARATOR)
    sources, power, fair, bulk = [*more, *["", "0", "", ""][len(more) :]][:4]
    key, _, weight = fair.partition(":")
    return ReadyLane(
        queue,
        name,
        parameter_names(parameters),
        isolation,
        frozenset(sources.split("+")) - {""},
        1 << int(power) if int(power) else 0,
        Fair(key, float(weight)) if fair else None,
        int(bulk.partition(":")[0] or 0),
    )


def step_lane(chain: str, step: int) -> str:
    return f"w{SEPARATOR}{chain}{SEPARATOR}{step}"


def line_of(gate: str, lane: str) -> str:
    """The lane in which the jobs of a ready lane wait for a gate."""
    return SEPARATOR.join((LINE_PREFIX, gate, lane))


def is_line(lane: str) -> bool:
    return lane.startswith(LINE_PREFIX)


def ready_lane_of(lane: str) -> str:
    """The ready lane that a line's jobs came from, or the lane itself if it is no line."""
    return lane.split(SEPARATOR, 2)[2] if is_line(lane) else lane
