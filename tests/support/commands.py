"""Running commands in this process."""

import json
import sys
from unittest import mock

from click.testing import CliRunner

from jobkeel.cli import main

# Before 8.2, click merges the two streams unless it is told otherwise.
APART = {"mix_stderr": False} if hasattr(CliRunner(), "mix_stderr") else {}


def invoke(*arguments, code=0, input=None, env=None):
    with mock.patch.object(sys, "path", list(sys.path)):
        result = CliRunner(**APART).invoke(
            main, list(map(str, arguments)), input=input, env=env, catch_exceptions=False
        )
    assert result.exit_code == code, result.output
    return result


class Commands:
    """Commands for a project whose module is imported here."""

    def __init__(self, project):
        self.project = project

    def __call__(self, *arguments, **options):
        return invoke(*arguments, env=self.project.environment, **options)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)
