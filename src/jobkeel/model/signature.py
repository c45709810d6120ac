"""A job function's parameters: binding, checking, encoding and decoding its arguments."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ParamSpecArgs, ParamSpecKwargs, TypedDict, get_type_hints

from msgspec import Raw, json

from jobkeel.errors import ConfigurationError, InvalidArguments, InvalidResult
from jobkeel.model.codec import Codec, Unstorable, too_large
from jobkeel.model.references import ModelParameter, Orm, model_parameter
from jobkeel.model.values import plain
from jobkeel.model.values.raw_json import read_object
from jobkeel.model.values.shapes import MISFIT, Purpose, Shape

Parameter = inspect.Parameter
Arguments = dict[str, Any]
_NAMED = {Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY}
_VARIADIC = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}
# With a fingerprint, the path of a value that fits any annotation but the one that refused it.
_OTHER_TYPE = ":another type #"
_FROM_WRAPPER = b'{"$type":"wrapper","$value":'  # starts a result that a decorator replaced


@dataclass(frozen=True)
class Dependency:
    """What `Depends` gives. A parameter with this default is no part of a call."""

    provider: Callable[..., Any]
    scope: str


class UnknownFields(InvalidArguments):
    """Stored arguments hold fields that this code lacks, each named like "request.dry_run"."""

    def __init__(self, job: str, paths: Iterable[str]) -> None:
        self.paths = tuple(sorted(paths))
        super().__init__(f"{job}: unknown field {self.paths[0]!r}")


class Signature:
    """Arguments are stored by name, so that parameters can be added and reordered."""

    def __init__(
        self, name: str, function: Callable[..., Any], *, secret: bool, orms: Sequence[Orm] = ()
    ) -> None:
        self._name = name
        self._function = function
        self._secret = secret
        self._orms = orms
        self._known_paths: dict[str, bool] = {}
        declared = inspect.signature(function).parameters
        self.dependencies = {
            name: p.default for name, p in declared.items() if isinstance(p.default, Dependency)
        }
        for needed in self.dependencies:
            if declared[needed].kind is not Parameter.KEYWORD_ONLY:
                raise ConfigurationError(
                    f"{name}: {needed!r} uses Depends, so it must be keyword-only. Put * before it"
                )
        self.parameters = {n: p for n, p in declared.items() if n not in self.dependencies}
        self._inspected = inspect.Signature(list(self.parameters.values()))
        kinds = {name: parameter.kind for name, parameter in self.parameters.items()}
        self._all_are_named = set(kinds.values()) <= _NAMED
        self._positional = [n for n in kinds if kinds[n] is Parameter.POSITIONAL_OR_KEYWORD]
        self._required = {
            name
            for name, parameter in self.parameters.items()
            if parameter.default is Parameter.empty and parameter.kind not in _VARIADIC
        }

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """Resolved at first use, as they may name classes that are defined after the job."""
        function = inspect.unwrap(self._function)
        try:
            written = getattr(function, "__annotations__", {})
            stored = {n: hint for n, hint in written.items() if n not in self.dependencies}
            hints = get_type_hints(
                SimpleNamespace(__annotations__=stored),
                getattr(function, "__globals__", {}),
                include_extras=True,
            )
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise ConfigurationError(
                f"{self._name}: an annotation cannot be resolved ({error}). jobkeel needs it at "
                "run time: import it at the top of the module, outside `if TYPE_CHECKING`"
            ) from None
        annotations = {"return": hints.get("return", Any)}
        for name, parameter in self.parameters.items():
            hint = hints.get(name, Any)
            hint = Any if isinstance(hint, ParamSpecArgs | ParamSpecKwargs) else hint
            if parameter.kind is Parameter.VAR_POSITIONAL:
                hint = Any if hint is Any else list[hint]  # type: ignore[valid-type]
            elif parameter.kind is Parameter.VAR_KEYWORD:
                hint = Any if hint is Any else dict[str, hint]  # type: ignore[valid-type]
            annotations[name] = hint
        return annotations

    @cached_property
    def models(self) -> dict[str, ModelParameter]:
        """The parameters whose values are stored by key."""
        is_async = inspect.iscoroutinefunction(self._function)
        found = {
            n: model_parameter(self._annotations[n], self._orms, is_async) for n in self.parameters
        }
        return {name: model for name, model in found.items() if model is not None}

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        codecs = {}
        for name, annotation in self._annotations.items():
            try:
                model = self.models.get(name)
                codecs[name] = Codec(model.stored_annotation if model else annotation)
            except (TypeError, NameError) as error:
                raise ConfigurationError(
                    f"{self._name}: the annotation of {name!r} cannot be stored: {error}"
                ) from None
        return codecs

    @cached_property
    def _decode(self) -> Callable[[bytes | Raw], Arguments]:
        """Leaves as `Raw` the arguments that msgspec cannot read by itself."""
        shapes = {name: self._codecs[name].shape for name in self.parameters}
        fields = {name: each.annotation if each.is_native else Raw for name, each in shapes.items()}
        return plain.decoder(TypedDict("Arguments", fields, total=False)).decode  # type: ignore[operator]

    @cached_property
    def _structured(self) -> dict[str, Shape]:
        """The parameters that need more reading or checking after `_decode`."""
        shapes = {name: self._codecs[name].shape for name in self.parameters}
        return {
            name: each for name, each in shapes.items() if each.has_fields or not each.is_native
        }

    @cached_property
    def may_return_none(self) -> bool:
        """Whether None is sure to fit the result's annotation, with no need to encode it."""
        return type(None) in self._codecs["return"].safe_types

    def accepts(self, names: Iterable[str]) -> bool:
        """Whether it knows all these names of stored arguments and of fields inside them."""
        for name in names:  # noqa: SIM110 (every run asks this, and `all` takes thrice as long)
            if name not in self.parameters and not self._knows(name):
                return False
        return True

    def _knows(self, path: str) -> bool:
        if (known := self._known_paths.get(path)) is None:
            name = re.split("[.=:]", path, maxsplit=1)[0]
            try:
                rest = path.removeprefix(name)
                if name not in self.parameters:
                    known = False
                elif rest.startswith(_OTHER_TYPE):
                    known = path != self._other_type(name)
                else:
                    known = self._codecs[name].shape.knows(rest)
            except ConfigurationError:
                known = False
            self._known_paths[path] = known
        return known

    def _other_type(self, name: str) -> str:
        return name + _OTHER_TYPE + self._codecs[name].shape.fingerprint

    def check(self) -> None:
        """Raise now what the first enqueue would, if an annotation cannot be used."""
        self._codecs  # noqa: B018

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        arguments = self._name_arguments(args, kwargs)
        if self.models:
            for name in self.models.keys() & arguments.keys():
                try:
                    arguments[name] = self.models[name].to_references(arguments[name])
                except Unstorable as error:
                    raise InvalidArguments(f"{self._name}: argument {name!r} {error}") from None
        return arguments

    def _name_arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        if self._all_are_named and not kwargs and len(args) <= len(self._positional):
            arguments = dict(zip(self._positional, args, strict=False))
            if self._required <= arguments.keys():
                return arguments
        if injected := self.dependencies.keys() & kwargs.keys():
            raise InvalidArguments(
                f"{self._name}: {min(injected)!r} comes from Depends where the job runs, so an "
                "enqueue cannot pass it. In a test, use app.override(provider, replacement)"
            )
        try:
            arguments = self._inspected.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidArguments(f"{self._name}: {error}") from None
        return {
            name: list(value) if self.parameters[name].kind is Parameter.VAR_POSITIONAL else value
            for name, value in arguments.items()
        }

    def with_defaults(self, arguments: Arguments) -> Arguments:
        defaults = {n: p.default for n, p in self.parameters.items() if p.default is not p.empty}
        return defaults | arguments

    def canonical(self, arguments: Arguments) -> str:
        """The same text for equal arguments, whatever the order of their keys and sets."""
        try:
            keyed = {name: self._codecs[name].for_key(value) for name, value in arguments.items()}
            return plain.encode_sorted(keyed).decode()
        except TypeError as error:
            raise InvalidArguments(
                f"{self._name}: unique=True cannot compare these arguments ({error}). Give a key"
            ) from None

    def encode(self, arguments: Arguments, max_size: int) -> bytes:
        codecs, checked = self._codecs, {}
        for name, value in arguments.items():
            try:
                checked[name] = Raw(codecs[name].encode(value, max_size, secret=self._secret))
            except Unstorable as error:
                raise InvalidArguments(f"{self._name}: argument {name!r} {error}") from None
        data = plain.encode(checked)
        if len(data) > max_size:
            raise InvalidArguments(f"{self._name}: the call {too_large(len(data), max_size)}")
        return data

    def decode(self, data: bytes | Raw, *, is_input: bool = False) -> Arguments:
        """ORM models stay keys, so this never queries. For `is_input`, see `Shape.load`."""
        try:
            arguments = self._decode(data)
            if self._structured:
                self._load_structured(arguments, data, is_input)
        except (ConfigurationError, UnknownFields):
            raise
        except MISFIT as error:
            self._refuse_unknown_fields(data, self.parameters, is_input)
            if not is_input:
                self._refuse_other_types(data)
            raise InvalidArguments(f"{self._name}: the arguments do not fit: {error}") from None
        if len(arguments) < len(self.parameters) and (absent := self._required - arguments.keys()):
            missing = ", ".join(sorted(absent))
            raise InvalidArguments(f"{self._name}: missing a required argument: {missing}")
        return arguments

    def _load_structured(self, arguments: Arguments, data: bytes | Raw, is_input: bool) -> None:
        shapes = {name: shape for name, shape in self._structured.items() if name in arguments}
        is_native = all(shape.is_native for shape in shapes.values())
        if is_native and plain.encode(arguments) == bytes(data):
            return  # no field was dropped; this is much quicker than looking for unknown ones
        self._refuse_unknown_fields(data, [n for n in shapes if shapes[n].has_fields], is_input)
        for name, shape in shapes.items():
            if not shape.is_native:
                arguments[name] = shape.load(arguments[name], is_input)

    def _refuse_unknown_fields(
        self, data: bytes | Raw, names: Iterable[str], is_input: bool
    ) -> None:
        try:
            stored = read_object(data)
            paths = {
                name + path
                for name in stored.keys() & names
                for path in self._codecs[name].unknown_paths(stored[name])
            }
        except MISFIT:
            return  # reading it will say what is wrong
        if is_input:  # a wrong value gets the clearer error of the decoder
            paths = {path for path in paths if "=" not in path and ":" not in path}
        elif self._secret:
            # Hide the value. The comma also keeps the path out of the unencrypted lane name.
            paths = {re.sub("[=:].*", ", its value", path) for path in paths}
        if paths:
            raise UnknownFields(self._name, paths) from None

    def _refuse_other_types(self, data: bytes | Raw) -> None:
        try:
            stored = read_object(data)
        except MISFIT:
            return
        for name in self.parameters:
            if name in stored and self._codecs[name].is_of_another_type(stored[name]):
                raise UnknownFields(self._name, [self._other_type(name)]) from None

    def as_they_arrive(self, arguments: Arguments) -> Arguments:
        """The values that the job will get, so that 1 and 1.0 give one key for a float."""
        codecs = self._codecs
        return {
            name: value
            if name in self.models or type(value) in codecs[name].safe_types
            else codecs[name].decode(plain.encode(codecs[name].shape.dump(value, Purpose.ENCRYPT)))
            for name, value in arguments.items()
        }

    def refuse_unknown(self, names: Iterable[str]) -> None:
        if unknown := sorted(set(names) - self.parameters.keys()):
            known = ", ".join(self.parameters) or "none"
            raise InvalidArguments(f"{self._name}: unknown argument {unknown[0]!r}; it has {known}")

    def from_json(self, given: Mapping[str, Any]) -> Arguments:
        """Typed arguments from the JSON that a command line or a request gives.

        Pass each value as `Raw` text, as a Decimal loses digits by way of a float.
        """
        self.refuse_unknown(given)
        try:
            data = json.encode(given)
            Codec(Any).encode(json.decode(data), 2**62)
        except (ValueError, RecursionError) as error:
            raise InvalidArguments(f"{self._name}: an argument cannot be read: {error}") from None
        except Unstorable as error:
            raise InvalidArguments(f"{self._name}: an argument {error}") from None
        arguments = self.decode(data, is_input=True)
        for name in self.models.keys() & arguments.keys():
            arguments[name] = self.models[name].from_keys(arguments[name])
        return arguments

    @cached_property
    def _wrapper_codec(self) -> Codec | None:
        """For a result that a decorator gives in place of the function's."""
        annotation = getattr(self._function, "wrapper_result", None)
        try:
            return None if annotation is None else Codec(annotation())
        except (TypeError, NameError):
            return Codec(Any)

    def encode_result(self, value: object, max_size: int) -> bytes:
        try:
            return self._codecs["return"].encode(value, max_size, secret=self._secret)
        except Unstorable as error:
            problem = f"{self._name}: the result {error}"
        if codec := self._wrapper_codec:
            with suppress(Unstorable):
                return _FROM_WRAPPER + codec.encode(value, max_size, secret=self._secret) + b"}"
            problem += ". If a decorator changes the result, annotate what its wrapper returns"
        raise InvalidResult(problem)

    def _result_codec(self, data: bytes | Raw) -> tuple[Codec, Raw]:
        if memoryview(data)[: len(_FROM_WRAPPER)] == _FROM_WRAPPER:
            return self._wrapper_codec or Codec(Any), read_object(data)["$value"]
        return self._codecs["return"], Raw(data)

    def unknown_in_result(self, data: bytes | Raw) -> list[str]:
        """The paths of what a stored result holds and this code lacks."""
        codec, raw = self._result_codec(data)
        if not (paths := codec.unknown_paths(raw)):
            return [":another type"] if codec.is_of_another_type(raw) else []
        return [re.sub("=.*", "", path) for path in paths] if self._secret else paths

    def decode_result(self, data: bytes | Raw) -> Any:
        try:
            codec, raw = self._result_codec(data)
            return codec.decode(raw)
        except (ValueError, TypeError) as error:
            raise InvalidResult(f"{self._name}: the stored result does not fit: {error}") from None
