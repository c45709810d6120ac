"""The pytest plug-in. It imports jobkeel's own modules only when a test asks for a fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jobkeel.app.application import App
    from jobkeel.app.fake import FakeQueue


@pytest.fixture
def jobkeel_app() -> "App":
    """The App that JOBKEEL_APP or pyproject.toml names. Override this to give another."""
    from jobkeel.app.loading import configured_target, load_app

    return load_app(configured_target(None))


@pytest.fixture
def jobkeel_queue(jobkeel_app: "App") -> "Iterator[FakeQueue]":
    """The App's fake queue, for the length of one test."""
    with jobkeel_app.fake() as queue:
        yield queue
