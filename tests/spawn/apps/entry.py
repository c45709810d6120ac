"""A module that only passes on an App, and marks that it was imported."""

import importlib
import os

from tests.support.marks import mark

app = importlib.import_module(os.environ["TEST_MODULE"]).app
mark("in")
