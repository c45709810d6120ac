"""Builds the shape of an annotation."""

import dataclasses
import sys
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints
from uuid import UUID

from msgspec import Meta, Raw, Struct, UnsetType

from jobkeel.model.values import classes, shapes, unions
from jobkeel.model.values.comparing import field_names
from jobkeel.model.values.plain import decoder, is_pydantic
from jobkeel.model.values.shapes import Shape

_SCALARS = (int, str, bool, NoneType, bytes, bytearray, date, timedelta, UUID, UnsetType)
_COLLECTIONS: dict[Any, Any] = {
    **{kind: kind for kind in (list, set, frozenset, deque)},
    **{abc.MutableSequence: list, abc.MutableSet: set, abc.Set: set},
}
_ABSTRACT: dict[Any, tuple[Any, ...]] = {
    abc.Sequence: (list, tuple),
    abc.Collection: (list, tuple, set, frozenset),
    abc.Iterable: (list, tuple, set, frozenset),
}
_MAPPINGS: dict[Any, Any] = {
    **{kind: kind for kind in (dict, OrderedDict, Counter, defaultdict)},
    **{abc.Mapping: dict, abc.MutableMapping: dict},
}
_PYDANTIC_MOMENTS = ("AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime")
_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


def _fill_in(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and (wanted := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(each, each) for each in wanted)]
    return hint


def _field_hints(kind: Any, arguments: tuple[Any, ...]) -> dict[str, Any]:
    """A class's annotations, with its own and its bases' type variables filled in."""
    hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    scopes = {kind: dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))}
    for base in kind.__mro__:
        for parent in vars(base).get("__orig_bases__", ()):
            given = [_fill_in(each, scopes.get(base, {})) for each in get_args(parent)]
            wanted = getattr(get_origin(parent), "__parameters__", ())
            scopes.setdefault(get_origin(parent), dict(zip(wanted, given, strict=False)))
    owners = {n: base for base in kind.__mro__[::-1] for n in getattr(base, "__annotations__", ())}
    return {n: _fill_in(hint, scopes.get(owners.get(n), {})) for n, hint in hints.items()}


def _name(annotation: Any) -> str:
    if get_origin(annotation) is Annotated:
        return _name(get_args(annotation)[0])
    return str(getattr(get_origin(annotation) or annotation, "__name__", "value"))


def _is_native(annotation: Any) -> bool:
    """Whether msgspec can read it."""
    try:
        decoder(annotation)
    except TypeError:
        return False
    return True


class Builder:
    def __init__(self, *, for_pydantic: bool = False) -> None:
        self._classes: dict[Any, Shape] = {}
        self._for_pydantic = for_pydantic

    def shape(self, hint: Any, constraints: tuple[Meta, ...] = ()) -> Shape:
        hint = NoneType if hint is None else hint
        kind, arguments = get_origin(hint) or hint, get_args(hint)
        if kind is Annotated:
            found = tuple(each for each in arguments[1:] if isinstance(each, Meta))
            return self.shape(arguments[0], constraints + found)
        if arguments and getattr(kind, "_name", None) in _QUALIFIERS:
            return self.shape(arguments[0], constraints)
        if isinstance(hint, TypeVar):
            choices = hint.__constraints__
            return self.shape(typing.Union[*choices] if choices else hint.__bound__ or Any)
        if hasattr(hint, "__supertype__"):
            return self.shape(hint.__supertype__, constraints)
        if type(kind).__name__ == "TypeAliasType":
            return self._alias(hint, kind, arguments, constraints)
        annotation = shapes.constrained(hint, constraints)
        if kind in (typing.Union, UnionType):
            return self._union(annotation, list(arguments))
        if kind is Literal:
            return self._literal(annotation, arguments)
        if not isinstance(kind, type):
            return shapes.Opaque(annotation)
        return (
            self._container(annotation, kind, arguments, constraints)
            or self._class(hint, kind, arguments)
            or self._single(annotation, kind, arguments)
        )

    def _alias(
        self, hint: Any, kind: Any, arguments: tuple[Any, ...], constraints: tuple[Meta, ...]
    ) -> Shape:
        if kind is getattr(sys.modules.get("pydantic.types"), "JsonValue", None):
            return shapes.Opaque(Any)
        if hint in self._classes:
            return self._classes[hint]
        alias = self._classes[hint] = shapes.RecursiveAlias(hint)
        variables = dict(zip(kind.__type_params__, arguments, strict=False))
        alias.shape = self.shape(_fill_in(kind.__value__, variables), constraints)
        del self._classes[hint]
        return alias.shape

    def _literal(self, annotation: Any, values: tuple[Any, ...]) -> Shape:
        if any(isinstance(value, Enum) for value in values):
            return shapes.EnumLiteral(annotation, values)
        return shapes.Choice(annotation)

    def _union(self, annotation: Any, members: list[Any]) -> Shape:
        present = [member for member in members if member is not NoneType]
        if len(present) == 1:
            return unions.Optional(annotation, self.shape(present[0]))
        named: dict[str, Shape] = {}
        for place, member in enumerate(members, 1):
            name = _name(member)
            named[f"{name}#{place}" if name in named else name] = self.shape(member)
        return unions.Union(annotation, named, is_native=_is_native(typing.Union[*members]))

    def _container(
        self, annotation: Any, kind: Any, arguments: tuple[Any, ...], constraints: tuple[Meta, ...]
    ) -> Shape | None:
        first = arguments[0] if arguments else Any
        if kind in _ABSTRACT:
            item = self.shape(first)
            choices: dict[str, Shape] = {}
            for each in _ABSTRACT[kind]:
                hint = each[first, ...] if each is tuple else each[first]
                choices[each.__name__] = shapes.Items(hint, each, item, constraints)
            return unions.Collection(annotation, choices)
        if kind is tuple and arguments and arguments[-1] is not ...:
            return shapes.FixedTuple(annotation, [self.shape(each) for each in arguments])
        if kind is tuple or kind in _COLLECTIONS:
            concrete = _COLLECTIONS.get(kind, tuple)
            return shapes.Items(annotation, concrete, self.shape(first), constraints)
        if kind not in _MAPPINGS:
            return None
        make, second = _MAPPINGS[kind], arguments[1] if len(arguments) > 1 else Any
        if kind is defaultdict:
            make = partial(defaultdict, get_origin(second) or second)
        return shapes.Pairs(annotation, make, self.shape(first), self.shape(second), constraints)

    def _class(self, hint: Any, kind: Any, arguments: tuple[Any, ...]) -> Shape | None:
        if hint in self._classes:
            return self._classes[hint]
        if is_pydantic(kind):
            return self._model(kind)
        shape: classes.ClassShape
        names: abc.Iterable[str]
        if issubclass(kind, Struct):
            shape, names = classes.StructShape(hint, kind), kind.__struct_fields__
        elif dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
            shape, names = classes.DataclassShape(hint, kind), field_names(kind) or ()
        elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
            shape, names = classes.NamedTupleShape(hint, kind), kind._fields
        elif issubclass(kind, dict) and hasattr(kind, "__required_keys__"):
            shape, names = classes.TypedDictShape(hint, kind), kind.__annotations__
        else:
            return None
        self._classes[hint] = shape
        hints = _field_hints(kind, arguments)
        if any(isinstance(each, dataclasses.InitVar) for each in hints.values()):
            raise TypeError(f"{kind.__name__} has an InitVar, which no instance keeps. Use a field")
        fields: dict[str, Shape] = {}
        if (config := getattr(kind, "__struct_config__", None)) and config.tag is not None:
            fields[config.tag_field] = shapes.Choice(Literal[config.tag])
        if isinstance(shape, classes.TypedDictShape):
            self._describe_keys(shape, hints)
        outer = self._for_pydantic
        self._for_pydantic |= hasattr(kind, "__pydantic_fields__")
        keys = zip(getattr(kind, "__struct_encode_fields__", names), names, strict=True)
        shape.finish(fields | {key: self.shape(hints.get(name, Any)) for key, name in keys})
        self._for_pydantic = outer
        return shape

    def _describe_keys(self, shape: classes.TypedDictShape, hints: dict[str, Any]) -> None:
        # With postponed annotations, the class itself misses these qualifiers.
        marks = {name: getattr(get_origin(hint), "_name", None) for name, hint in hints.items()}
        shape.required = frozenset(
            name
            for name, mark in marks.items()
            if mark == "Required"
            or (mark != "NotRequired" and name in shape.kind.__required_keys__)
        )
        extra = getattr(shape.kind, "__extra_items__", None)
        if extra is not None and "NoExtraItems" not in repr(extra):
            shape.others = self.shape(extra)
        elif getattr(shape.kind, "__pydantic_config__", {}).get("extra") == "allow":
            shape.others = self.shape(Any)

    def _model(self, kind: Any) -> Shape:
        from jobkeel.model.values.models import Model

        if not kind.__pydantic_complete__:
            kind.model_rebuild(raise_errors=False)
        shape = self._classes[kind] = Model(kind, self._within_model)
        shape.finish({n: self._within_model(f.annotation) for n, f in kind.model_fields.items()})
        return shape

    def _within_model(self, hint: Any) -> Shape:
        from jobkeel.model.values.models import Adapted

        outer, self._for_pydantic, known = self._for_pydantic, True, dict(self._classes)
        try:
            shape = self.shape(hint)
            if shape.is_native:
                decoder(shape.annotation)
        except (TypeError, NameError):
            shape, self._classes = Adapted(hint), known
        self._for_pydantic = outer
        return shape

    def _single(self, annotation: Any, kind: Any, arguments: tuple[Any, ...]) -> Shape:
        if kind in (datetime, time):
            return shapes.Moment(annotation, kind)
        if issubclass(kind, Enum):
            return shapes.Choice(annotation) if _is_native(kind) else shapes.OtherEnum(kind)
        if kind is float:
            return shapes.Float(annotation)
        if kind in _SCALARS or kind is Decimal or issubclass(kind, PurePath):
            shape = shapes.Scalar(annotation)
            shape.is_ordered = kind is not Decimal
            return shape
        if kind in (Any, object, Raw):
            return shapes.Opaque(annotation)
        if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].number):
            return shapes.NumpyNumber(kind)
        if "pydantic" not in sys.modules:
            return shapes.Opaque(annotation)
        from jobkeel.model.values import models

        if kind.__module__ == "pydantic.types" and kind.__name__ in _PYDANTIC_MOMENTS:
            return models.CheckedMoment(kind)
        if hasattr(kind, "get_secret_value"):
            inner = arguments[0] if arguments else bytes if "Bytes" in kind.__name__ else Any
            return models.Secret(annotation, kind, self.shape(inner))
        if self._for_pydantic or hasattr(kind, "__get_pydantic_core_schema__"):
            return models.Adapted(annotation)
        return shapes.Opaque(annotation)
