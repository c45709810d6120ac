"""The pytest plug-in. It imports jobkeel's own modules only when a test asks for a fixture."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from jobkeel.app.application import App
    from jobkeel.app.fake import FakeQueue


@pytest.fixture
def jobkeel_app() -> "App":
    """The App that JOBKEEL_APP or pyproject.toml names, or else the Django project's.

    Override this to give another.
    """
    from jobkeel.app.loading import configured_target, load_app
    from jobkeel.errors import ConfigurationError

    try:
        target = configured_target(None)
    except ConfigurationError:
        if not _django_has_jobkeel():
            raise
        target = "jobkeel.django:app"
    return load_app(target)


def _django_has_jobkeel() -> bool:
    """pytest-django has set Django up before any fixture runs."""
    apps = getattr(sys.modules.get("django.apps"), "apps", None)
    return bool(apps and apps.ready and apps.is_installed("jobkeel.django"))


@pytest.fixture
def jobkeel_queue(jobkeel_app: "App") -> "Iterator[FakeQueue]":
    """The App's fake queue, for the length of one test."""
    with jobkeel_app.fake() as queue:
        yield queue
