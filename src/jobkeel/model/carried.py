"""Carried variables: context variables that are stored at an enqueue and set again in the job."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from msgspec import DecodeError, Raw, json

from jobkeel.errors import ConfigurationError, InvalidArguments
from jobkeel.model.codec import Codec, Unstorable
from jobkeel.model.encryption import unseal
from jobkeel.model.records import NULL, Record
from jobkeel.model.values.plain import is_plain_json
from jobkeel.model.values.shapes import MISFIT

LARGEST = 4096  # bytes. A context stays in its job's record, which every move of the job loads
_UNSET = object()
# The running job's values for which this App has no variable. What the job enqueues gets them.
passed_on: ContextVar[dict[str, Raw] | None] = ContextVar("jobkeel_passed_on", default=None)


def _stored_values(context: Raw) -> dict[str, Raw]:
    return json.decode(unseal(context, True), type=dict[str, Raw] | None) or {}


def public_context(job: Record) -> dict[str, Any]:
    """The context as logs and spans may show it: plain JSON, and nothing of an encrypted job."""
    return {} if job.context is NULL or job.encrypted else json.decode(job.context) or {}


class Carried:
    """The variables that one App carries, by name."""

    def __init__(self) -> None:
        self.variables: dict[str, ContextVar[Any]] = {}
        self._codecs: dict[str, Codec] = {}
        self._declared_at: dict[str, object] = {}

    def add(self, variables: Iterable[ContextVar[Any]], annotation: Any, place: object) -> None:
        """`place` is the declaring line, which may run again when its module is reloaded."""
        try:
            codec = Codec(annotation)
        except (TypeError, NameError) as error:
            raise ConfigurationError(f"carry: {annotation!r} cannot be stored: {error}") from None
        added: set[str] = set()
        for variable in variables:
            if not isinstance(variable, ContextVar):
                raise ConfigurationError(f"carry takes ContextVars, got {variable!r:.80}")
            name = variable.name
            is_another = self.variables.get(name, variable) is not variable
            if is_another and (name in added or self._declared_at[name] != place):
                raise ConfigurationError(f"Two carried variables are named {name!r}. Rename one")
            added.add(name)
            self.variables[name], self._codecs[name] = variable, codec
            self._declared_at[name] = place

    def capture(self) -> Raw:
        """The variables that are set here, as a record stores them."""
        values = dict(passed_on.get() or {})
        for name, variable in self.variables.items():
            if (value := variable.get(_UNSET)) is not _UNSET:
                values[name] = self._encode(name, value)
        if not values:
            return NULL
        data = json.encode(values)
        if len(data) > LARGEST:
            raise InvalidArguments(
                f"The carried variables ({', '.join(values)}) take {len(data):,} bytes, over the "
                f"limit of {LARGEST:,}. Carry an id, and load the rest in the job"
            )
        return Raw(data)

    def _encode(self, name: str, value: object) -> Raw:
        codec = self._codecs[name]
        if value is None:  # the usual way to clear a variable, whatever its type
            return NULL
        try:
            # The job may be encrypted, so no error quotes the value.
            return Raw(codec.encode(value, 2**62, secret=True))
        except Unstorable as error:
            problem = str(error)
        with suppress(RecursionError):
            if codec.annotation is Any and not is_plain_json(value):
                problem = (
                    f"must be plain JSON, got {type(value).__name__}. Carry an id, or declare "
                    "its type: app.carry(variable, type=...)"
                )
        raise InvalidArguments(f"The carried variable {name!r} {problem}")

    def _decode(self, name: str, value: Raw) -> Any:
        if name not in self._codecs or value == NULL:
            return json.decode(value)
        try:
            return self._codecs[name].decode(value)
        except (DecodeError, *MISFIT) as error:
            raise InvalidArguments(f"The carried variable {name!r} is wrong: {error}") from None

    def decode(self, context: Raw) -> dict[str, Any]:
        """A stored context's values. They have their declared types if this App carries them."""
        return {name: self._decode(name, each) for name, each in _stored_values(context).items()}

    def for_keys(self, context: Raw) -> dict[str, Any]:
        """The values that a job with this context reads from the variables, defaults included."""
        defaults = {}
        for name, variable in self.variables.items():
            with suppress(LookupError):
                defaults[name] = Context().run(variable.get)
        return defaults | self.decode(context)

    def enter(self, context: Raw) -> None:
        """Set the variables. The caller runs in a `Context` that ends with the job."""
        others = {}
        for name, value in _stored_values(context).items():
            if name in self.variables:
                self.variables[name].set(self._decode(name, value))
            else:
                others[name] = value.copy()
        if others:
            passed_on.set(others)

    def without(self) -> Context:
        """A copy of the present context, in which no carried variable is set."""
        present = copy_context()
        if not self.variables and passed_on not in present:
            return present
        left_out, made = {passed_on, *self.variables.values()}, Context()
        for variable, value in present.items():
            if variable not in left_out:
                made.run(variable.set, value)
        return made

    def given(self, values: Mapping[str, Raw]) -> Context:
        """A context to enqueue in, with the values that a command or a request gives."""
        if unknown := sorted(values.keys() - self.variables.keys()):
            raise InvalidArguments(
                f"This App does not carry {unknown[0]!r:.80}; it carries "
                f"{', '.join(self.variables) or 'nothing'}. Declare it with app.carry(...)"
            )
        made = copy_context()
        for name, value in values.items():
            made.run(self.variables[name].set, self._decode(name, value))
        return made
