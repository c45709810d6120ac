"""The messages between the supervisor and a child: one line of JSON each.

A child says that it is about to start a job, and only then checks the job's `start_by`. So once
that moment has passed and the pipe has been read, a job that was not announced can never start,
and the supervisor may take it back however stuck the child is. A child that runs one job at a
time announces the next one simply by reporting the last.
"""

from typing import Generic, Literal, TypeVar

from msgspec import Struct, json

from jobkeel.model.plans import Outcome
from jobkeel.model.records import Record

Mode = Literal["solo", "threads", "async"]
M = TypeVar("M")


class Message(Struct, array_like=True, tag=True, gc=False):
    pass


class Setup(Message):
    target: str
    path: list[str]
    mode: Mode
    slots: int
    max_memory: int | None
    quiet: bool
    log_format: str
    tries: int | None  # for jobs that do not say


class Assign(Message):
    first_number: int  # later messages name each job by its number, counted on from this
    start_by: float  # on the monotonic clock, which all processes of a host share
    clock_offset: float  # from the monotonic clock to the store's
    connection: str
    records: list[Record]
    others: dict[int, list[Record]] = {}  # by number: the jobs that share its bulk call


class Stop(Message):
    number: int


class WindDown(Message):
    """The worker is stopping: start nothing more, and let running jobs know."""


class Exit(Message):
    pass


class Ready(Message):
    pass


class Started(Message):
    number: int


class Progress(Message):
    number: int
    progress: tuple[float, str | None]


class HeldUp(Message):
    """The job that is to stop could not run, as another one was blocking their loop."""

    number: int


class Loading(Message):
    """The job begins or ends a wait for a process-scoped provider, which no timeout counts."""

    number: int
    begins: bool
    at: float


class Traceback(Message):
    """Where a job was when it was told to stop. It may be killed before it can report."""

    number: int
    traceback: str


class Signalled(Message):
    """A stop signal has reached the child, and so perhaps its jobs' subprocesses."""


class Report(Message, tag="R"):
    number: int
    outcome: Outcome
    stopped: bool = False  # the job was told to stop before it ended
    clean: bool = False  # it was stopped, and is known to have left nothing running
    doubtful: bool = False  # it failed, and a shutdown's signal could be the cause


class Retiring(Message):
    """The child has grown too large, and starts nothing more."""


Order = Setup | Assign | Stop | WindDown | Exit
News = Ready | Started | Progress | HeldUp | Loading | Traceback | Signalled | Report | Retiring
_encode = json.Encoder().encode


def frame(message: Message) -> bytes:
    return _encode(message) + b"\n"


class Inbox(Generic[M]):
    """Puts whole messages together from what a pipe gives."""

    def __init__(self, decoder: json.Decoder[M]) -> None:
        self._decode = decoder.decode_lines
        self._partial: list[bytes] = []

    def feed(self, data: bytes) -> list[M]:
        whole, newline, rest = data.rpartition(b"\n")
        if not newline:
            self._partial.append(rest)
            return []
        if self._partial:
            whole = b"".join([*self._partial, whole])
        self._partial = [rest] if rest else []
        return self._decode(whole)


ORDERS: json.Decoder[Order] = json.Decoder(Order)
NEWS: json.Decoder[News] = json.Decoder(News)
