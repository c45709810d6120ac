"""Any worker fires schedules, and no tick fires twice."""

from tests.support.waiting import wait_until


def test_one_job_a_tick_through_kills_deploys_and_downtime(project):
    app = project.load("faults/apps/schedules").app
    now = app.connection().clock.now

    def ticks(name):
        jobs = app.jobs(limit=None)
        return sorted(round(job.record.tick * 4) for job in jobs if job.args["name"] == name)

    def wait_for_tick_after(moment, *names):
        for name in names:
            wait_until(lambda: ticks(name)[-1:] > [moment * 4])  # noqa: B023

    usual = "all latest skip"
    workers = [project.worker(SCHEDULES=usual), project.worker(SCHEDULES=f"{usual} extra")]
    wait_until(lambda: len(app.workers()) == 2 and len(ticks("extra")) >= 3)
    workers[0].crash()
    wait_for_tick_after(now(), "all", "latest", "skip")
    workers[1].crash()
    went_down = now()
    wait_until(lambda: now() > went_down + 2.75)
    came_up, extra = now(), ticks("extra")
    project.worker(SCHEDULES=usual)
    wait_for_tick_after(came_up, "all")
    wait_for_tick_after(now(), "latest", "skip")

    fired = {name: ticks(name) for name in ("all", "latest", "skip", "extra")}
    assert all(len(set(each)) == len(each) for each in fired.values())
    for name in ("all", "extra"):
        assert fired[name] == list(range(fired[name][0], fired[name][-1] + 1))
    assert fired["extra"] == extra  # it is no longer in the code
    missed = {n: sum(went_down < t / 4 <= came_up - 0.25 for t in fired[n]) for n in usual.split()}
    assert missed["all"] >= 10 and missed["latest"] == missed["skip"] == 0
