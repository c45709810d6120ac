"""Waiting on conditions, and skipping what this machine cannot run."""

import importlib
import os
import time

import pytest


def wait_until(condition, timeout=30.0, what=None):
    """Return the first true value of `condition()`. The timeout only ends a failed test."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__ if hasattr(condition, "__code__") else None
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            pytest.fail(f"Still waiting after {timeout:g} s for {what or where}")
        time.sleep(0.02)
    return value


def unavailable(reason):
    """Skip for a missing server or program, but never in CI."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"CI must not skip: {reason}")
    pytest.skip(reason)


def module(name):
    """Import a library that only some tests need."""
    try:
        return importlib.import_module(name)
    except ImportError:
        unavailable(f"{name} is not installed")
