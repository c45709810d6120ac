"""A project's own tests, for a pytest of their own."""

import sys


def test_unused():
    assert "jobkeel.app.fake" not in sys.modules


def test_used(jobkeel_queue):
    from shop import pay

    pay.enqueue(1)
    jobkeel_queue.assert_enqueued(pay.bind(1))
