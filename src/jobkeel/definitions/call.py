"""A call: a job with arguments."""

from typing import TYPE_CHECKING, Self, TypeVar, Unpack, cast

from msgspec import Raw
from msgspec.structs import replace

from jobkeel.definitions import options as option_rules
from jobkeel.definitions.enqueueable import Enqueueable, PlanBuilder
from jobkeel.definitions.options import CallOptions
from jobkeel.engine.connection import Connection
from jobkeel.handles.handles import Handle
from jobkeel.model.encryption import seal
from jobkeel.model.plans import Receipt
from jobkeel.model.records import NULL, Bulk, Record
from jobkeel.model.signature import Arguments

if TYPE_CHECKING:
    from jobkeel.definitions.job import Job

R = TypeVar("R")


class Call(Enqueueable[Handle[R]]):
    """A job with checked arguments. Each enqueue of it makes a new job."""

    __slots__ = ("_connection", "_draft", "_for_keys", "_template", "arguments", "job", "sender")

    def __init__(self, job: "Job[..., R]", arguments: Arguments) -> None:
        self.sender, self.job, self.arguments = job.app.producer, job, arguments
        self._connection: str | None = None  # as an option gives it
        self._template = job.template[0]
        draft = self._draft = replace(self._template)
        data = job.signature.encode(arguments, job.app.max_size)
        draft.args = seal(data) if job.encrypted else Raw(data)
        draft.parameters = ",".join(sorted(arguments))
        self._for_keys = job.add_keys(draft, arguments)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.job.name}({'<encrypted>' if self.job.encrypted else shown})"

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """The same call with enqueue options, for use in a workflow or a bulk enqueue."""
        call = object.__new__(type(self))
        call.sender, call.job, call.arguments = self.sender, self.job, self.arguments
        call._connection = options.get("connection") or self._connection
        call._template, call._draft = self._template, replace(self._draft)
        call._for_keys = self._for_keys
        option_rules.apply_call_options(call._draft, options)
        given = (name for name, value in options.items() if value is not None)
        call._draft.own_options = tuple({*self._draft.own_options, *given})
        return call

    def with_defaults(self, options: CallOptions) -> Self:
        own = set(self._draft.own_options) - {"tags"}  # tags add up
        own |= {"delay", "at"} if own & {"delay", "at"} else set()
        rest = cast(CallOptions, {name: each for name, each in options.items() if name not in own})
        return self.with_options(**rest)

    def plan(self, builder: PlanBuilder) -> Record:
        template, routed_to = self.job.template
        draft = builder.draft(self.sender, self._draft, self._connection or routed_to)
        if template is not self._template:  # a route or a hook was declared after `bind`
            draft.hooks = template.hooks
            draft.queue = draft.queue if "queue" in draft.own_options else template.queue
        if draft.bulk and builder.context is not NULL:  # one call has one context
            group = self.job.digests(bytes(builder.context).decode())[0][:12]
            draft.bulk = Bulk(draft.bulk.size, group)
        if self._for_keys is not None:
            carried = self.sender.carried.for_keys(builder.context)
            self.job.make_keys(draft, carried | self._for_keys)
        return draft

    def handle(self, connection: Connection, receipt: Receipt) -> Handle[R]:
        return Handle(self.job.app.registry, self.job, connection, receipt.id, receipt.duplicate)
