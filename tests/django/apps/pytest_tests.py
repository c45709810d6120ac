"""The shop's tests under pytest-django. Nothing names the App."""

import pytest
from django.db import transaction
from shop.jobs import read
from shop.models import Sale


@pytest.mark.django_db
def test_the_fixture_finds_the_app(jobkeel_queue):
    with transaction.atomic():
        handle = read.enqueue(Sale.objects.create(note="paid"))
    jobkeel_queue.assert_enqueued(read, times=1)
    jobkeel_queue.drain()
    assert handle.result() == "paid"
