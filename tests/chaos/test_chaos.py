"""Short runs of `scripts/chaos`, and the proof that its checker can fail."""

import re
import subprocess
import sys

import pytest

from tests.chaos.cluster import ROOT
from tests.chaos.run import Settings, run
from tests.support.backends import chosen

pytestmark = pytest.mark.timeout(400)
SMALL = {"workers": 2, "producers": 1}


def chaos(tmp_path, *options):
    command = [sys.executable, "-m", "tests.chaos", "--workers", "2", *options]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path))
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_seeded_run_has_no_violations(tmp_path):
    ran = chaos(tmp_path, "--store=sqlite", "--seed=9", "--seconds=5", "--jobs=2000", "--faults=8")
    summary = re.search(r"^(\d+) jobs, (\d+) faults, 0 violations\n\Z", ran.stdout, re.MULTILINE)
    assert summary, ran.stdout + ran.stderr
    assert int(summary[1]) >= 2000
    assert int(summary[2]) >= 8
    assert ran.returncode == 0


@pytest.mark.parametrize("store", chosen(["postgres", "redis"]))
def test_workers_at_a_distance_from_the_store_have_no_violations(store, tmp_path):
    result = run(store, Settings(seconds=3, jobs=500, faults=4, latency=2, **SMALL), tmp_path)
    assert result.violations == []


@pytest.mark.parametrize("store", chosen(["postgres", "redis"]))
def test_hosts_with_partitions_and_a_shifted_clock_have_no_violations(store, tmp_path):
    settings = Settings(seconds=6, faults=2, hosts=True, only=("partition",), **SMALL)
    result = run(store, settings, tmp_path)
    assert result.violations == []
    assert len(result.faults) >= 2
    assert result.mishaps


def test_the_checker_catches_a_broken_token_check(tmp_path):
    settings = Settings(seconds=1, faults=2, only=("freeze",), sabotage="token", **SMALL)
    violations = run("sqlite", settings, tmp_path).violations
    assert any(found.startswith(("history: ", "repeat: ")) for found in violations), violations


def test_the_checker_catches_a_broken_lease_renewal(tmp_path):
    ran = chaos(tmp_path, "--store=sqlite", "--seconds=3", "--only=cut", "--sabotage=renewal")
    assert "repeat: no fault explains" in ran.stdout, ran.stdout + ran.stderr
    assert re.search(r" 0 faults, [1-9]\d* violations\n\Z", ran.stdout)
    assert ran.returncode == 1


def test_the_checker_catches_a_broken_journal(tmp_path):
    settings = Settings(seconds=1, only=("cut",), sabotage="journal", **SMALL)
    violations = run("sqlite", settings, tmp_path).violations
    assert any(re.match("steps: .* ran step . again", found) for found in violations), violations
    assert any(re.match("signals: .* received", found) for found in violations), violations
