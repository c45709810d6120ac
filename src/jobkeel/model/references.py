"""ORM models as arguments. A call stores their keys, and each run loads the rows again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Protocol, Union, get_args, get_origin

from jobkeel.model.codec import Unstorable
from jobkeel.model.values.plain import Reference

KEY: Any = int | str | list[int | str]  # a list for a key of several columns
_CONTAINERS = {list: list, Sequence: list, Iterable: list, tuple: tuple, set: set}


class Orm(Protocol):
    def owns(self, model: type) -> bool: ...

    def key_names(self, model: type) -> Sequence[str]:
        """The attributes that give the key."""

    def key_of(self, instance: Any, *, is_async: bool) -> object:
        """Its key, as plain JSON. Raises `Unstorable` if the job could not load its row."""

    def load(self, model: type, keys: Sequence[Any]) -> list[Any]:
        """One instance for each key, or None where the row is gone."""

    async def aload(self, model: type, keys: Sequence[Any]) -> list[Any]: ...


@dataclass(frozen=True)
class ModelParameter:
    """A parameter that is annotated as a model or a collection of them, perhaps `| None`."""

    orm: Orm
    model: type
    container: type | None
    is_optional: bool
    is_async: bool  # whether the job is an async function

    @property
    def stored_annotation(self) -> Any:
        stored = list[KEY] if self.container else KEY
        return stored | None if self.is_optional else stored

    def to_references(self, value: Any) -> object:
        if value is None and self.is_optional:
            return None
        if self.container is None:
            return self._refer(value)
        if not isinstance(value, Iterable) or isinstance(value, str):
            raise Unstorable(f"must hold {self.model.__name__}s, got {type(value).__name__}")
        references = [self._refer(item) for item in value]
        return sorted(references, key=repr) if self.container is set else references

    def _refer(self, instance: object) -> Reference:
        if not isinstance(instance, self.model):
            raise Unstorable(f"must be {self.model.__name__}, got {type(instance).__name__}")
        key = self.orm.key_of(instance, is_async=self.is_async)
        return Reference(key, self.orm.key_names(self.model), instance)

    def from_keys(self, stored: Any) -> object:
        names = self.orm.key_names(self.model)
        references = [Reference(key, names) for key in self.keys(stored)]
        return None if stored is None else references if self.container else references[0]

    def with_instances(self, stored: Any, instances: list[Any]) -> object:
        """Like `from_keys`, for a key that uses the models' attributes."""
        names, pairs = (
            self.orm.key_names(self.model),
            zip(self.keys(stored), instances, strict=True),
        )
        references = [Reference(key, names, instance) for key, instance in pairs]
        return references if self.container else references[0]

    def keys(self, stored: Any) -> list[Any]:
        return [] if stored is None else stored if self.container else [stored]

    def assemble(self, instances: list[Any]) -> object:
        return self.container(instances) if self.container else instances[0]


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def model_parameter(annotation: Any, orms: Sequence[Orm], is_async: bool) -> ModelParameter | None:
    annotation, is_optional = _bare(annotation), False
    if get_origin(annotation) in (Union, UnionType):
        choices = [choice for choice in get_args(annotation) if choice is not NoneType]
        if len(choices) > 1:
            return None
        annotation, is_optional = _bare(choices[0]), True
    container, inner = _CONTAINERS.get(get_origin(annotation)), get_args(annotation)
    if container is not None:
        if not inner or (container is tuple and inner[1:] != (...,)):
            return None
        annotation = _bare(inner[0])
    for orm in orms if isinstance(annotation, type) else ():
        if orm.owns(annotation):
            return ModelParameter(orm, annotation, container, is_optional, is_async)
    return None
