"""The shop's own tests, for Django's test runner."""

from contextlib import suppress

from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from shop.jobs import bill, billed, notes, read
from shop.models import Sale

from jobkeel.django import app


class Both:
    def test_commits_and_rollbacks(self):
        bill.enqueue(1)
        with suppress(KeyError), transaction.atomic():
            bill.enqueue(2)
            raise KeyError
        with transaction.atomic():
            with transaction.atomic():
                bill.enqueue(3)
            with suppress(KeyError), transaction.atomic():
                bill.enqueue(4)
                raise KeyError
            self.assertEqual(billed(), [1])
        self.assertEqual(billed(), [1, 3])

    def test_each_test_starts_empty(self):
        self.assertEqual(app.jobs(), [])
        bill.enqueue(5)

    async def test_from_async_code(self):
        await bill.aenqueue(6)
        self.assertEqual(len(await app.ajobs()), 1)

    def test_jobs_see_the_tests_data(self):
        with app.fake() as queue:
            with transaction.atomic():
                sale = Sale.objects.create(note="mine")
                handles = read.enqueue(sale), notes.enqueue([sale])
            queue.drain()
            self.assertEqual([handle.result(0) for handle in handles], ["mine", ["mine"]])
        self.assertEqual(Sale.objects.count(), 1)


class Wrapped(Both, TestCase):
    def test_captured_callbacks_enqueue_once(self):
        with self.captureOnCommitCallbacks(execute=True), transaction.atomic():
            bill.enqueue(1)
            transaction.on_commit(lambda: bill.enqueue(2))
        self.assertEqual(billed(), [1, 2])


class Flushed(Both, TransactionTestCase):
    pass


class Simple(SimpleTestCase):
    def test_needs_no_database(self):
        self.assertEqual(bill.enqueue(1).info().state, "ready")
