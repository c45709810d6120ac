"""`manage.py jobkeel ...` is the `jobkeel` command, for the project's App."""

import argparse
from typing import Any

import click
from django.core.management import BaseCommand, CommandError

from jobkeel.app.extensions import load

main = load("jobkeel.cli.root:main")  # by name, as a script's entry point is
_TARGET = ["--app", "jobkeel.django:app"]
_DJANGO_OPTIONS = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
_DJANGO_OPTIONS.add_argument("--settings")
_DJANGO_OPTIONS.add_argument("--pythonpath")


class Command(BaseCommand):  # type: ignore[misc]
    help = "Runs workers, and looks after jobs. See: manage.py jobkeel --help"
    requires_system_checks = ("jobkeel",)

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django's parser would take options that are meant for jobkeel, such as --help."""
        try:
            self.check(tags=["jobkeel"])
        except CommandError as error:
            raise SystemExit(str(error)) from None
        arguments = _DJANGO_OPTIONS.parse_known_args(argv[2:])[1] or ["--help"]
        main([*_TARGET, *arguments], prog_name="manage.py jobkeel")

    def handle(self, *arguments: str, **_: object) -> None:
        """For `call_command`."""
        try:
            status = main([*_TARGET, *arguments], "manage.py jobkeel", standalone_mode=False)
        except click.ClickException as error:
            raise CommandError(error.format_message(), returncode=error.exit_code) from None
        if status:
            raise CommandError(f"jobkeel {arguments[0]} found trouble", returncode=status)
