from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules


class JobkeelConfig(AppConfig):  # type: ignore[misc]
    name = "jobkeel.django"
    label = "jobkeel"

    def ready(self) -> None:
        from jobkeel.django import checks as own

        checks.register(own.check_settings, "jobkeel")
        checks.register(own.check_store, "jobkeel", checks.Tags.database)
        checks.register(own.check_deployment, "jobkeel", deploy=True)
        post_migrate.connect(_migrate, sender=self)
        autodiscover_modules("jobs")
        if serves_tasks():
            autodiscover_modules("tasks")


def serves_tasks() -> bool:
    backends = getattr(settings, "TASKS", {}).values()
    return any(backend.get("BACKEND", "").startswith("jobkeel.") for backend in backends)


def _migrate(using: str, verbosity: int = 1, stdout: Any = None, **_: object) -> None:
    from django.core.management import CommandError

    from jobkeel.django.application import app
    from jobkeel.errors import JobkeelError

    try:
        steps = app.migrate_database(using)
    except JobkeelError as error:
        raise CommandError(str(error)) from None
    if steps and verbosity and stdout:
        stdout.write(f"  Applied {steps} jobkeel migration(s).\n")
