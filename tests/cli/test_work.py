import pytest

pytestmark = pytest.mark.backends("sqlite")


@pytest.mark.parametrize(("module", "warns"), [("unguarded", True), ("guarded", False)])
def test_a_worker_warns_of_a_module_that_enqueues_when_imported(project, module, warns):
    project.load(f"cli/apps/{module}")
    ran = project.cli("work", "--processes", 1, "--stop-when-empty", "--quiet")
    assert ran.returncode == 0
    assert ("enqueues a job when it is imported" in ran.stdout + ran.stderr) == warns
