"""System checks."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import Error, Warning

from jobkeel.errors import JobkeelError, SchemaError


def check_settings(**_: object) -> list[Any]:
    try:
        return list(_problems())
    except JobkeelError as error:
        return [Error(str(error), id="jobkeel.E001")]


def _problems() -> Iterator[Any]:
    from jobkeel.django.application import SETTINGS, app, further_imports, own_settings
    from jobkeel.django.mail import sending_backend

    further_imports()
    sending_backend()
    for name in sorted(own_settings().keys() - set(SETTINGS)):
        hint = f"It takes {', '.join(SETTINGS)}."
        yield Error(f"JOBKEEL has no setting {name!r}.", hint, id="jobkeel.E002")
    for job in app.registry:
        try:
            if job.name not in app.registry.built_in:
                job.signature.check()
        except JobkeelError as error:
            yield Error(str(error), id="jobkeel.E003")


def check_store(databases: object = None, **_: object) -> list[Any]:
    """Only for `check --database`, and `migrate`, which is about to make the tables."""
    try:
        from jobkeel.django.application import app

        for connection in app.connections() if databases else ():
            connection.store.now()
    except SchemaError:
        return []
    except JobkeelError as error:
        return [Warning(str(error), id="jobkeel.W001")]
    return []


def check_deployment(**_: object) -> list[Any]:
    try:
        from jobkeel.django.application import app
    except JobkeelError:
        return []  # `check_settings` reports it
    return [
        Warning(
            f"The connection {name!r} is sync://, so its jobs run in the request and are not kept.",
            "Remove the URL to use the project's database.",
            id="jobkeel.W002",
        )
        for name, target in app.targets.items()
        if target == "sync://"
    ]
