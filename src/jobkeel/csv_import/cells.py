"""One block's cells of one column, with quick tests on all of them at once."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import pyarrow
from pyarrow import compute

_MISSING = frozenset(
    {"na", "n/a", "n.a.", "nan", "null", "none", "nil", "<na>", "\\n", "-", "--", "\N{EM DASH}"}
    | {"\N{EN DASH}", "#n/a"}
)
_MISSING_ARRAY = pyarrow.array(sorted(_MISSING))
# Spreadsheets translate their errors, but keep the shape: #DIV/0!, #WERT!, #¿NOMBRE?, #NV, Err:502.
_ERROR = re.compile(r"#[¡¿]?[^\W\d_](?:[^\W\d]|[/. ]|/0)+[!?]?")
_NUMBERED_ERROR = re.compile(r"[^\W\d]{3,} ?:5\d\d")


def is_missing(cell: str) -> bool:
    if _ERROR.fullmatch(cell) and (cell.endswith(("!", "?")) or cell == cell.upper()):
        return True
    return cell.lower() in _MISSING or bool(_NUMBERED_ERROR.fullmatch(cell))


class Cells:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    @classmethod
    def trimmed(cls, array: Any) -> Self:
        cells = cls(array)
        if cells._lie_between("!", "~"):
            return cells
        return cls(compute.utf8_trim_whitespace(array))

    @cached_property
    def _buffer(self) -> Any:
        """All the cells end to end: one scan of this is far cheaper than a test per cell."""
        _, offsets, data = self.array.buffers()
        if not self.array or data is None:
            return pyarrow.py_buffer(b"")
        bounds = memoryview(offsets).cast("B")[: 4 * (self.array.offset + len(self) + 1)].cast("i")
        return data[bounds[self.array.offset] : bounds[-1]]

    @cached_property
    def _data(self) -> bytes:
        return bytes(self._buffer)

    @cached_property
    def _byte_extremes(self) -> tuple[int, int]:
        """The lowest and the highest byte, which answer most questions without another scan."""
        size = len(self._buffer)
        codes = pyarrow.Array.from_buffers(pyarrow.uint8(), size, [None, self._buffer])
        return extremes(codes) if size else (255, 0)

    def _lie_between(self, first: str, last: str) -> bool:
        lowest, highest = self._byte_extremes
        return ord(first) <= lowest and highest <= ord(last)

    @cached_property
    def _byte_lengths(self) -> Any:
        return compute.binary_length(self.array)

    @cached_property
    def _byte_length_range(self) -> tuple[int, int]:
        return extremes(self._byte_lengths) if self.array else (0, 0)

    @property
    def first(self) -> str:
        return str(self.array[0].as_py())

    @property
    def shortest_bytes(self) -> int:
        return self._byte_length_range[0]

    @property
    def longest_bytes(self) -> int:
        return self._byte_length_range[1]

    def length_range(self) -> tuple[int, int]:
        """In code points."""
        if self._lie_between("\0", "\x7f"):
            return self._byte_length_range
        return extremes(compute.utf8_length(self.array))

    def are_digits_and(self, marks: str) -> bool:
        """Whether the cells hold nothing but ASCII digits and these of the marks , - . /"""
        others = (mark for mark in ",-./" if mark not in marks)
        return self._lie_between(",", "9") and not any(map(self.contain, others))

    def contain(self, character: str) -> bool:
        lowest, highest = self._byte_extremes
        code = character.encode()
        return lowest <= code[0] <= highest and code in self._data

    def filled_mask(self) -> Any:
        return self._byte_lengths.cast(pyarrow.bool_())

    def without_blanks(self) -> "Cells":
        return self if self.shortest_bytes else Cells(self.array.filter(self.filled_mask()))

    def without_missing(self) -> "Cells":
        if self.are_digits_and(".,-") and not (self.contain("-") and self._has_dashes()):
            return self
        missing = compute.is_in(compute.ascii_lower(self.array), value_set=_MISSING_ARRAY)
        if self.contain("#") or self.contain(":"):
            suspects = self.array.filter(compute.match_substring_regex(self.array, r"^#|:5\d\d$"))
            if errors := list(filter(is_missing, Cells(suspects.unique()))):
                missing = compute.or_(missing, compute.is_in(self.array, pyarrow.array(errors)))
        return Cells(self.array.filter(compute.invert(missing)))

    def _has_dashes(self) -> bool:
        return self.shortest_bytes <= 2 and compute.ends_with(self.array, "-").true_count > 0

    def __iter__(self) -> Iterator[str]:
        # In slices, since most readers give up at the first cell of a text column.
        for start in range(0, len(self), 256):
            yield from self.array.slice(start, 256).to_pylist()


def extremes(array: Any) -> tuple[Any, Any]:
    found = compute.min_max(array)
    return found["min"].as_py(), found["max"].as_py()
