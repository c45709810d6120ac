"""Threads that start inside an `atomic()` block."""

import pytest


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_a_thread_that_started_in_a_block_is_refused_until_the_commit(shop):
    shop.script("threads_in_a_block")
