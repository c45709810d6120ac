"""The shapes of annotations that allow values of several types."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Raw, ValidationError, json

from jobkeel.model.values.comparing import for_key, is_same
from jobkeel.model.values.plain import encode
from jobkeel.model.values.raw_json import members_of, starts_with
from jobkeel.model.values.shapes import MISFIT, TYPE, VALUE, Misfit, Purpose, Shape


class Optional(Shape):
    def __init__(self, annotation: Any, inner: Shape) -> None:
        self.annotation, self._inner = annotation, inner
        self.inherit([inner])
        self.is_fit_for_key = inner.is_fit_for_key

    def write(self, value: Any, purpose: Purpose) -> Any:
        return None if value is None else self._inner.dump(value, purpose)

    def read(self, raw: Raw, is_input: bool) -> Any:
        return None if starts_with(raw, b"n") else self._inner.load(raw, is_input)

    def unknown(self, raw: Raw) -> Iterator[str]:
        return iter(()) if starts_with(raw, b"n") else self._inner.unknown(raw)

    def knows(self, path: str) -> bool:
        return self._inner.knows(path)


class Union(Shape):
    """Where a value could be read as another member, its own is named under "$type"."""

    def __init__(self, annotation: Any, members: dict[str, Shape], *, is_native: bool) -> None:
        self.annotation, self._members = annotation, members
        self.inherit(list(members.values()), is_native=is_native)
        self.has_fields |= not self.is_native
        self.is_fit_for_key = all(member.is_fit_for_key for member in members.values())
        self._is_told_apart = is_native  # by msgspec's rules, such as the tags of Structs

    def _choose(self, value: Any, purpose: Purpose) -> tuple[str, Any]:
        near, refusal = None, None
        for name, member in self._members.items():
            try:
                dumped = member.dump(value, purpose)
                arrived = member.load(Raw(encode(dumped)))
            except MISFIT as error:
                if not isinstance(error, TypeError | ValidationError):
                    refusal = error  # the member took the value, and says why it cannot keep it
                continue
            if is_same(value, arrived):
                if type(arrived) is type(value):
                    return name, dumped
                near = near or (name, dumped)
        if near is None:
            raise refusal or Misfit(f"got {type(value).__name__}")
        return near

    def write(self, value: Any, purpose: Purpose) -> Any:
        if self.is_native and not self.has_fields:
            return for_key(value)
        name, dumped = self._choose(value, Purpose.ENCRYPT if purpose is Purpose.KEY else purpose)
        member, raw = self._members[name], Raw(encode(dumped))
        if purpose is Purpose.KEY:
            dumped = member.dump(value, purpose)
        fields = members_of(raw)
        # Name an object's member even if no other fits it now: one that is added later might.
        needs_name = TYPE in fields or (starts_with(raw, b"{") and not self._is_told_apart)
        if self.is_native or (not needs_name and next(iter(self._fitting(raw))) is member):
            return dumped
        if fields and purpose is not Purpose.KEY and not fields.keys() & {TYPE, VALUE}:
            return {TYPE: name, **fields}
        return {TYPE: name, VALUE: dumped}

    def _readings(self, raw: Raw, is_input: bool = False) -> dict[Shape, Any]:
        readings = {}
        for member in self._members.values():
            with suppress(*MISFIT):
                readings[member] = member.load(raw, is_input)
        return readings

    def _fitting(self, raw: Raw, is_input: bool = False) -> dict[Shape, Any]:
        """Each member's reading, without those that drop a field, unless all of them do."""
        readings = self._readings(raw, is_input)
        if len(readings) < 2:
            return readings
        return {m: value for m, value in readings.items() if not any(m.unknown(raw))} or readings

    def _named(self, raw: Raw) -> tuple[str | None, Raw]:
        fields = members_of(raw)
        if TYPE not in fields or self.is_native:
            return None, raw
        name = str(json.decode(fields.pop(TYPE)))
        return name, fields[VALUE] if VALUE in fields else Raw(encode(fields))

    def read(self, raw: Raw, is_input: bool) -> Any:
        name, raw = self._named(raw)
        names = ", ".join(self._members)
        if name is not None:
            if name not in self._members:
                raise Misfit(f'"{TYPE}" must be one of {names}')
            return self._members[name].load(raw, is_input)
        if not (fitting := self._fitting(raw, is_input)):
            raise Misfit(f"it fits none of {names}")
        if is_input and len(fitting) > 1 and starts_with(raw, b"{"):
            raise Misfit(f'it fits more than one of {names}. Say which under the key "{TYPE}"')
        return next(iter(fitting.values()))

    def unknown(self, raw: Raw) -> Iterator[str]:
        name, raw = self._named(raw)
        if name is not None:
            member = self._members.get(name)
            return member.unknown(raw) if member else iter([f":{name}"])
        if not (found := [list(member.unknown(raw)) for member in self._readings(raw)]):
            found = [paths for each in self._members.values() if (paths := [*each.unknown(raw)])]
        return iter(min(found, key=len) if found else ())

    def knows(self, path: str) -> bool:
        if path[:1] == ":" and path[1:] in self._members:
            return True
        return any(member.knows(path) for member in self._members.values())


class Collection(Union):
    """A Sequence, a Collection or an Iterable. Anything but a list is stored with its type."""

    def __init__(self, annotation: Any, members: dict[str, Shape]) -> None:
        super().__init__(annotation, members, is_native=False)
        self.has_fields = members["list"].has_fields

    def write(self, value: Any, purpose: Purpose) -> Any:
        if isinstance(value, list):
            return self._members["list"].dump(value, purpose)
        for kind in (tuple, set, frozenset):
            if isinstance(value, kind) and (member := self._members.get(kind.__name__)):
                return {TYPE: kind.__name__, VALUE: member.dump(value, purpose)}
        raise Misfit(f"got {type(value).__name__}. Pass a list")

    def _named(self, raw: Raw) -> tuple[str | None, Raw]:
        return ("list", raw) if starts_with(raw, b"[") else super()._named(raw)
