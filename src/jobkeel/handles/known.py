"""What handles and snapshots need of the layers above them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from jobkeel.engine.connection import Connection
from jobkeel.model.carried import Carried
from jobkeel.model.signature import Signature


class KnownJob(Protocol):
    signature: Signature
    encrypted: bool


class Sent(NamedTuple):
    """A signal as its sender gives it."""

    job: str
    name: str
    value: object
    key: str | None
    connection: Connection | None = None  # these two come from a handle
    is_secret: bool = False


class SignalSender(Protocol):
    def send(self, sent: Sent, tx: object, /) -> None: ...

    async def asend(self, sent: Sent, tx: object, /) -> None: ...


class KnownJobs(Protocol):
    """The registry, as far as handles and snapshots need it."""

    carried: Carried
    signals: SignalSender
    connection: Callable[[str | None], Connection]
    steps: dict[str, Signature]

    @property
    def get(self) -> Callable[[str], KnownJob | None]: ...
