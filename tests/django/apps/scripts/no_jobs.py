"""Checks that the store is empty."""

from jobkeel.django import app

assert app.jobs() == []
