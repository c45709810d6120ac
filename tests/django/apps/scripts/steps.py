"""A step that takes a model, and signals in atomic blocks."""

from contextlib import suppress

from django.db import transaction
from shop.models import Sale

from jobkeel import current
from jobkeel.django import app


@app.step
def stamp(sale: Sale) -> str:
    sale.note += "!"
    sale.save()
    return sale.note


@app.job(name="settle")
def settle(sale: Sale) -> list[str]:
    return [stamp(sale), current().receive("note", str), sale.note]


with app.fake() as queue:
    with transaction.atomic():
        handle = settle.enqueue(Sale.objects.create(note="a"))
    queue.advance()
    with suppress(ZeroDivisionError), transaction.atomic():
        handle.signal("note", "rolled back")
        raise ZeroDivisionError
    with transaction.atomic():
        handle.signal("note", "committed")
    queue.drain()
    assert handle.result() == ["a!", "committed", "a!"]
