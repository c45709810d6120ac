"""Django: put "jobkeel.django" in INSTALLED_APPS, and import `app` from here."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobkeel.django.application import app
    from jobkeel.django.backend import Backend
    from jobkeel.django.mail import EmailBackend
    from jobkeel.django.middleware import Middleware

__all__ = ["Backend", "EmailBackend", "Middleware", "app"]
_MODULES = {
    "app": "application",
    "Backend": "backend",
    "EmailBackend": "mail",
    "Middleware": "middleware",
}


def __getattr__(name: str) -> object:
    # On demand: the App needs the settings, and the backend needs Django 6.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from jobkeel.errors import needing_extra

    with needing_extra("jobkeel.django", "django"):
        import_module("django")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
