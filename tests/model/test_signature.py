"""Binding a call's arguments, and reading them under a changed signature."""

import functools
from decimal import Decimal

import pytest

from jobkeel import App, ConfigurationError, InvalidArguments
from jobkeel.model.signature import Signature


def everything(a: int, /, b: int = 2, *rest: Decimal, c: int = 3, **named: tuple[int, int]) -> str:
    return repr((a, b, rest, c, named))


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((1,), {}), ((1, 5, Decimal(6)), {"c": 7}), ((1,), {"b": 4, "a": (1, 2), "self": (3, 4)})],
)
def test_every_kind_of_parameter(args, kwargs):
    job = App("sync://").job(everything)
    assert job.enqueue(*args, **kwargs).result() == job(*args, **kwargs)
    assert job(*args, **kwargs) == everything(*args, **kwargs)


@pytest.mark.parametrize(
    ("args", "kwargs", "why"),
    [
        ((), {}, "missing a required argument: 'a'"),
        ((1, 2, 3), {}, "too many positional arguments"),
        ((1,), {"a": 1}, "multiple values"),
        ((1,), {"delay": 1}, "unexpected keyword argument 'delay'"),
    ],
)
def test_wrong_arguments_are_a_type_error(args, kwargs, why):
    job = App("sync://").job(lambda a, b=1: None, name="job")
    with pytest.raises(TypeError, match=f"^job: .*{why}") as caught:
        job.bind(*args, **kwargs)
    assert isinstance(caught.value, InvalidArguments)


def test_a_call_keeps_its_arguments_as_they_were_when_it_was_bound():
    items = [1]
    call = App("sync://").job(lambda items: items, name="job").bind(items)
    items.append(2)
    assert call.enqueue().result() == [1]


def test_annotations_are_found_through_a_decorator_and_after_the_definition():
    @functools.wraps(later)
    def decorated(*args, **kwargs):
        return later(*args, **kwargs)

    assert App("sync://").job(decorated).enqueue(Decimal(1)).result() == Decimal(2)


def later(amount: "Amount") -> "Amount":
    return amount * 2


Amount = Decimal


def test_stored_arguments_outlive_a_reordering_but_not_a_new_requirement():
    def signature(function):
        return Signature("job", function, secret=False)

    old = signature(lambda a, b: None)
    data = old.encode(old.bind((1, 2), {}), 100)
    assert signature(lambda b, a, c=0: None).decode(data) == {"a": 1, "b": 2}
    with pytest.raises(InvalidArguments, match="missing a required argument: c"):
        signature(lambda a, b, c: None).decode(data)


def test_arguments_from_json_get_their_types():
    signature = Signature("job", later, secret=False)
    assert signature.from_json({"amount": "1.10"}) == {"amount": Decimal("1.10")}
    for plain, why in (({"sum": 1}, "unknown argument 'sum'"), ({"amount": []}, "do not fit")):
        with pytest.raises(InvalidArguments, match=why):
            signature.from_json(plain)


def test_a_class_that_cannot_be_stored_is_named_at_the_enqueue():
    class Opaque:
        pass

    def job(value: Opaque):
        pass

    with pytest.raises((InvalidArguments, ConfigurationError), match="Opaque is not a type"):
        App("sync://").job(job).enqueue(Opaque())
