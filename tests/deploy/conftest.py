import os
import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.scraping import DEPLOY
from tests.support.servers import program


class Compose:
    """`docker compose config` on a copy of deploy/, where a developer's .env plays no part."""

    def __init__(self, folder):
        self.folder = shutil.copytree(DEPLOY, folder, ignore=shutil.ignore_patterns(".env"))
        has_plugin = shutil.which("docker") and not _fails("docker", "compose", "version")
        self._command = ["docker", "compose"] if has_plugin else [program("docker-compose")]

    def fill_in(self, **changes):
        """Write .env as the runbook says: the example, with a value for each blank."""
        text = (self.folder / ".env.example").read_text()
        text = re.sub(r"(?m)^(?!JOBKEEL_KEYS)(\w+)=$", lambda m: f"{m[0]}own-{m[1].lower()}", text)
        for name, value in changes.items():
            text = re.sub(rf"(?m)^{name}=.*", f"{name}={value}", text)
        (self.folder / ".env").write_text(text)

    def config(self):
        environment = {name: os.environ[name] for name in ("PATH", "HOME")}
        command = [*self._command, "--profile", "monitoring", "config"]
        return subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )

    def services(self):
        ended = self.config()
        assert ended.returncode == 0, ended.stderr
        return yaml.safe_load(ended.stdout)["services"]


def _fails(*command):
    return subprocess.run(command, capture_output=True).returncode


@pytest.fixture
def compose(tmp_path):
    return Compose(tmp_path / "deploy")
