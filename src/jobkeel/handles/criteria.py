"""Matching jobs by what they hold: arguments, context, correlation id and text."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from itertools import product
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Raw, json

from jobkeel.errors import ConfigurationError, JobkeelError
from jobkeel.model.changes import Fragment
from jobkeel.model.encryption import unseal, unseal_text
from jobkeel.model.lanes import parameter_names
from jobkeel.model.records import NULL, Record
from jobkeel.model.values import plain

# The ends of field names, as a store finds a rare first letter faster.
ENCRYPTED, LARGE_ARGUMENTS = Fragment(b'ypted":true'), Fragment(b'gs_part":')
_LONGEST_FRAGMENT = 60
_SEALED = "gAAAAA"  # how every Fernet token starts


class Word(str):
    """A value from a command line or a URL, where 4711 may be a number or a string."""

    __slots__ = ()


def words_by_name(pairs: tuple[str, ...] | list[str]) -> dict[str, Word]:
    found = {}
    for pair in pairs:
        name, sign, value = pair.partition("=")
        if not name or not sign:
            raise ConfigurationError(f"Expected NAME=VALUE, such as order=4711, got {pair!r:.80}")
        if name in found:
            raise ConfigurationError(f"{name!r:.80} is given twice, and a job has one value for it")
        found[name] = Word(value)
    return found


class Locked(Exception):
    """The answer depends on values that no key of this process decrypts."""


def _is_equal(stored: object, wanted: object) -> bool:
    return stored == wanted and isinstance(stored, bool) == isinstance(wanted, bool)


def _exact(data: bytes) -> Fragment:
    return Fragment(max(re.split(rb"[\\%]", data), key=len)[:_LONGEST_FRAGMENT])


class _Value:
    """One name and the value that it must have."""

    def __init__(self, filter_name: str, name: object, value: object) -> None:
        if not isinstance(name, str):
            raise ConfigurationError(f"The keys of {filter_name} are names, got {name!r:.80}")
        self.name, self._value = name, value
        try:
            self._start = json.encode(name)[1:] + b":"  # a quote is slow to look for
            self._forms = [json.decode(plain.encode(value))]
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ConfigurationError(
                f"No job can hold this value of {filter_name}[{name!r}]: {error}"
            ) from None
        if isinstance(value, Word):
            with suppress(ValueError, RecursionError):
                self._forms.append(json.decode(str(value)))
        # Others, such as a Decimal or a datetime, can be written in several ways.
        self._has_one_form = isinstance(value, str | int | float | UUID | Enum | None)

    def is_among(self, values: Mapping[str, Any]) -> bool:
        if self.name not in values:
            return False
        if any(_is_equal(values[self.name], form) for form in self._forms):
            return True
        with suppress(TypeError, ValueError):
            kind = type(self._value)
            return (
                not self._has_one_form and msgspec.convert(values[self.name], kind) == self._value
            )
        return False

    def fragments(self) -> list[Fragment]:
        return [_exact(self._start + self._beginning(form)) for form in self._forms]

    def _beginning(self, form: object) -> bytes:
        """How every stored value that equals it begins."""
        if not self._has_one_form or isinstance(form, list | dict):
            return b""
        if isinstance(form, int | float) and not isinstance(form, bool):
            return str(int(form)).encode() if 1 <= abs(form) < 1e15 else _large(form)
        return json.encode(form)


def _large(number: float) -> bytes:
    """A float of this size may have an exponent, but no float is taken for a long integer id."""
    return str(number).encode() if isinstance(number, int) and abs(number) > 2**53 else b""


def _text_fragments(text: str) -> list[Fragment]:
    """Stores ignore the case of ASCII only, so other letters are given in each case."""
    # JSON escapes some characters, and an error's type is stored apart from its message.
    runs = re.split(r'[\x00-\x1f"\\%]|:\s|:$|^\s', text)
    longest = max((part for run in runs for part in re.split(r"[^ -~]", run)), key=len)
    if len(longest) >= 3 or text.isascii():
        data = longest.lower().encode()[:_LONGEST_FRAGMENT]
        return [Fragment(data, any_case=data.islower())]
    variants = [""]
    for letter in max(runs, key=len)[:15]:
        cases = {letter, letter.lower(), letter.upper(), letter.upper().lower()}
        if len(variants) * len(cases) > 4:
            break
        variants = ["".join(pair) for pair in product(variants, cases)]
    return [Fragment(variant.encode()) for variant in sorted(variants)]


def _texts(value: object) -> Iterator[str]:
    """The values in decoded JSON, without the keys of its objects."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield value if isinstance(value, str) else json.encode(value).decode()


def _given_text(name: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value:
        raise ConfigurationError(f"{name} must be a string that is not empty, got {value!r:.80}")
    return value.encode(errors="backslashreplace").decode()


def _given_values(name: str, values: object) -> list[_Value]:
    if values is None:
        return []
    if not isinstance(values, Mapping) or not values:
        raise ConfigurationError(
            f"{name} must be a dict of names and values, such as {{'order': 7}}, got {values!r:.80}"
        )
    return [_Value(name, key, value) for key, value in values.items()]


class Criteria:
    """All that is given must match. With `decrypt=False` it never uses this process's keys."""

    def __init__(self, filters: Mapping[str, object], *, decrypt: bool = True) -> None:
        self._args = _given_values("args", filters.get("args"))
        self._context = _given_values("context", filters.get("context"))
        self._correlation_id = _given_text("correlation_id", filters.get("correlation_id"))
        self._text = _given_text("text", filters.get("text"))
        self._pattern = re.compile(re.escape(self._text or ""), re.IGNORECASE)
        self._decrypt = decrypt
        self.needs_arguments = bool(self._args or self._text)

    def __bool__(self) -> bool:
        return bool(self.needs_arguments or self._context or self._correlation_id)

    def fragments(self) -> tuple[Fragment, ...]:
        """The record of every job that can match holds one of these. Empty if there are none."""
        if self._correlation_id:
            return (_exact(b'_id":' + json.encode(self._correlation_id)),)
        choices = [(value.fragments(), [ENCRYPTED]) for value in self._context]
        choices += [(value.fragments(), [ENCRYPTED, LARGE_ARGUMENTS]) for value in self._args]
        if self._text:
            choices.append((_text_fragments(self._text), [ENCRYPTED, LARGE_ARGUMENTS]))
        if not choices:
            return ()
        own, opaque = max(choices, key=lambda choice: min(len(each.data) for each in choice[0]))
        return (*own, *opaque) if all(each.data for each in own) else ()

    def matches(self, job: Record) -> bool:
        """The job must have its arguments loaded. It raises `Locked` where it cannot tell."""
        if self._correlation_id not in (None, job.correlation_id):
            return False
        is_locked = False
        for test in (self._has_args, self._has_context, self._has_text):
            try:
                if not test(job):
                    return False
            except Locked:
                is_locked = True  # unless another test rules the job out
        if is_locked:
            raise Locked
        return True

    def _has_args(self, job: Record) -> bool:
        if not self._args:
            return True
        if job.encrypted and job.parameters:
            names = parameter_names(job.parameters)
            if not all(value.name in names for value in self._args):
                return False
        stored = self._open(job, job.args)
        return all(value.is_among(stored) for value in self._args)

    def _has_context(self, job: Record) -> bool:
        stored = self._open(job, job.context) if self._context else {}
        return all(value.is_among(stored) for value in self._context)

    def _has_text(self, job: Record) -> bool:
        return not self._text or any(map(self._pattern.search, self._searched(job)))

    def _searched(self, job: Record) -> Iterator[str]:
        """What needs no key comes first."""
        yield from (job.name, job.id, *job.tags, job.error.type if job.error else "")
        yield from _texts(self._open(job, job.args))
        yield from _texts(self._open(job, job.context))
        if job.error and (message := job.error.message):
            if job.encrypted and message.startswith(_SEALED):
                message = self._unlock(lambda: unseal_text(message)).decode()
            yield f"{job.error.type}: {message}"

    def _open(self, job: Record, data: Raw) -> dict[str, Any]:
        if data == NULL:
            return {}
        is_sealed = job.encrypted and bytes(data).startswith(b'"')
        values = json.decode(self._unlock(lambda: unseal(data, True)) if is_sealed else data)
        return values if isinstance(values, dict) else {}

    def _unlock(self, decrypt: Callable[[], bytes | Raw]) -> bytes:
        if self._decrypt:
            with suppress(JobkeelError):  # no key, another key, or no library to use it with
                return bytes(decrypt())
        raise Locked
