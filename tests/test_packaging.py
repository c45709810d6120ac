"""What an installation asks for, and what a machine without servers is told."""

import os
import re
import subprocess
import sys
import tomllib
from itertools import chain

from packaging.requirements import Requirement

from tests.support.project import ROOT
from tests.support.servers import free_port

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def test_the_oldest_versions_that_are_tested_are_the_floors():
    tested = dict(re.findall(r"(?m)^(\S+)==(\S+)$", (ROOT / "constraints-oldest.txt").read_text()))
    extras = [
        EXTRAS[name] for name in ("postgres", "mysql", "redis", "sqlalchemy", "django", "crypto")
    ]
    for each in map(Requirement, chain(PROJECT["dependencies"], *extras)):
        assert each.marker or str(each.specifier) == f">={tested[each.name]}"


def test_the_mysql_extra_can_log_in_to_mysql_8():
    assert "rsa" in Requirement(EXTRAS["mysql"][0]).extras


def test_without_a_server_a_run_ends_on_what_was_not_tested():
    closed = f"127.0.0.1:{free_port()}"
    outside = {k: v for k, v in os.environ.items() if not re.match("CI$|PYTEST_|JOBKEEL_", k)}
    environment = outside | {
        "JOBKEEL_TEST_POSTGRES": f"postgresql://{closed}/none",
        "JOBKEEL_TEST_MYSQL": f"mysql://{closed}/none",
        "JOBKEEL_TEST_BACKENDS": "sqlite,postgres,mysql",
    }
    test = "tests/conformance/test_store.py::test_prefixes_keep_apps_apart"
    command = [sys.executable, "-m", "pytest", "--quiet", test]
    output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    last = "Not tested, as missing here: MySQL or MariaDB, PostgreSQL (2 tests)."
    assert output.splitlines()[-1] == last
