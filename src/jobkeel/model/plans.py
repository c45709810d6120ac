"""What a producer asks to store, and what a worker reports."""

from typing import Literal

from msgspec import Raw, Struct

from jobkeel.model.records import NULL, Ending, ErrorRecord, Record


class Workflow(Struct, omit_defaults=True, tag="workflow", tag_field="is"):
    kind: Literal["chain", "batch"]
    id: str
    members: "list[Record | Workflow]"
    callbacks: dict[str, Record] = {}  # by occasion: then, catch or finally
    name: str | None = None
    cancel_on_failure: bool = False


Plan = Record | Workflow


class Submission(Struct, omit_defaults=True):
    """Everything that one enqueue stores. It can be encoded, to wait in an outbox."""

    plans: list[Plan]
    fresh: bool = False  # every id was generated for this, and it has not been sent before
    key: str | None = None  # for 24 hours, a submission with the same key stores nothing
    fingerprint: str = ""  # tells a replay of the key from its reuse for something else
    keep_duplicates: bool = False  # store them as skipped, as the caller already has their ids


class Receipt(Struct, array_like=True, gc=False):
    id: str  # the holder's, for a duplicate
    duplicate: bool | None = False  # None while the submission waits in an outbox


class Addition(Struct):
    """Work that a running job adds to its workflow. It is stored if the job succeeds."""

    where: Literal["batch", "prepend", "append"]
    plans: list[Plan]


class Outcome(Struct, array_like=True, omit_defaults=True, gc=False):
    ending: Ending
    started: float | None = None
    finished: float | None = None
    result: Raw = NULL
    error: ErrorRecord | None = None
    final: bool = False  # a failure that no retry can mend
    delay: float = 0.0
    suspicion: int = 0
    progress: tuple[float, str | None] | None = None
    additions: tuple[Addition, ...] = ()
    unknown_fields: tuple[str, ...] = ()  # why it was returned: this worker's code lacks them
