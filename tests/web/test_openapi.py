import subprocess
import sys

import pytest

from tests.support.web import TOKEN

pytestmark = pytest.mark.backends("sqlite")


def test_schemathesis_finds_no_server_error_and_no_mismatch(app, jobs, serve, tmp_path):
    app.schedule("0 3 * * *", jobs.add.bind(1), name="nightly")
    app.batch([app.chain(jobs.add.bind(1), jobs.fail.bind("no"), jobs.add.bind(2))]).enqueue()
    jobs.run()
    api = serve(app, rate_limit=10**6, max_pending=10**6)
    arguments = [
        f"{api.base_url}/api/v1/openapi.json",
        f"--header=Authorization: Bearer {TOKEN}",
        "--checks=all",
        # A request that fits the schema may still name no job, or give it the wrong arguments.
        "--exclude-checks=positive_data_acceptance",
        "--phases=examples,coverage,fuzzing",
        "--max-examples=15",
        "--seed=1",
        "--suppress-health-check=all",
        "--request-timeout=60",
    ]
    command = [sys.executable, "-m", "schemathesis.cli", "run", *arguments]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-8000:] + ran.stderr
    assert app.jobs(name="noop"), "no submission got through"
