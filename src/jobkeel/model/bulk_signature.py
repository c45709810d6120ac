"""A bulk function's signature, as it is for one item."""

from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from jobkeel.errors import ConfigurationError
from jobkeel.model.signature import Signature


def _is_exception(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseException)


class ItemSignature(Signature):
    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return {name: self._item(name, hint) for name, hint in super()._annotations.items()}

    def _item(self, name: str, hint: Any) -> Any:
        if hint in (Any, list) or (name == "return" and hint in (None, NoneType)):
            return Any if hint is list else hint
        if get_origin(hint) not in (list, Sequence):
            what = "result" if name == "return" else f"parameter {name!r}"
            raise ConfigurationError(
                f"{self._name}: a bulk job's {what} must be a list, got {hint}"
            )
        [item] = get_args(hint)
        if name == "return" and get_origin(item) in (Union, UnionType):
            return reduce(
                or_, [each for each in get_args(item) if not _is_exception(each)] or [Any]
            )
        return item
