"""G3: a job stays stored until its outcome is."""

JOBS = """
@app.job
def held(name: str) -> str:
    mark("start", name=name)
    hold(name)
    return name
"""


def test_a_killed_workers_job_runs_again(project):
    jobs = project.write(JOBS)
    handle = jobs.held.enqueue("a")
    first = project.worker()
    project.wait_for_marks("start")
    first.crash()
    project.worker()
    project.wait_for_marks("start", 2)
    project.release("a")
    assert handle.result(30) == "a"
    assert [attempt.outcome for attempt in handle.info().attempts] == ["lost", "succeeded"]
