import pytest

from jobkeel.cli.work import work

pytestmark = pytest.mark.backends("sqlite")


@pytest.mark.parametrize(("module", "warns"), [("unguarded", True), ("guarded", False)])
def test_a_worker_warns_of_a_module_that_enqueues_when_imported(project, module, warns):
    project.load(f"cli/apps/{module}")
    ran = project.cli("work", "--processes", 1, "--stop-when-empty", "--quiet")
    assert ran.returncode == 0
    assert ("enqueues a job when it is imported" in ran.stdout + ran.stderr) == warns


def test_a_repeated_flag_adds_to_the_list():
    flags = ["--queue", "a=3", "--queue", "b", "--connection", "x", "--connection", "y"]
    chosen = work.make_context("work", flags).params
    assert (chosen["queue"], chosen["connection"]) == ((("a", "b"), (3, 1)), "x,y")
