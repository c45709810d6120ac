import random
import statistics
from types import SimpleNamespace

import pytest

from jobkeel.engine.extension import AfterCommit
from jobkeel.errors import StoreUnavailable
from jobkeel.model.records import Ending
from jobkeel.policy import rollups
from jobkeel.policy.rollups import PERIODS, Histogram, Rollup, combined
from jobkeel.web.dashboard import charts
from jobkeel.worker.services.rollups import Recorder
from tests.support.backends import STORES

pytestmark = pytest.mark.backends("sqlite")


def summed(*parts):
    return combined(run_counts for part in parts for _, _, run_counts in part.series())


@pytest.fixture
def recorder(app):
    services = SimpleNamespace(connection=app.connection(), worker=SimpleNamespace(worker_id="w"))
    made = Recorder(services)
    app.connection().extensions.append(AfterCommit(made.observe))
    return made


def test_quantiles_of_merged_histograms_are_near_the_true_ones():
    chance, halves = random.Random(1), [Histogram(), Histogram()]
    times = [chance.lognormvariate(-2, 1.5) for _ in range(5000)]
    for seconds in times:
        chance.choice(halves).observe(seconds)
    halves[0].add(halves[1])
    true = statistics.quantiles(times, n=20)
    assert halves[0].quantile(0.5) == pytest.approx(true[9], rel=0.1)
    assert halves[0].quantile(0.95) == pytest.approx(true[18], rel=0.1)
    assert halves[0].up_to(0.25) == sum(seconds <= 0.25 for seconds in times)
    assert Histogram().quantile(0.5) is None


def test_many_jobs_share_one_series_and_lose_no_count():
    many, bounded = Rollup(), Rollup()
    for number in range(300):
        many.run_counts("default", f"job{number}").endings[Ending.SUCCEEDED] = 1
    bounded.add(many, most=10)
    assert (len(bounded.series()), summed(bounded).runs) == (11, 300)


@pytest.mark.parametrize("runs", [0, 1, 3, 5, 9, 10, 11, 999, 10**7])
@pytest.mark.parametrize("seconds", [0, 0.3, 10**6])
def test_a_chart_holds_any_figures(runs, seconds):
    run_counts = combined()
    run_counts.endings[Ending.FAILED] = runs
    run_counts.run.observe(seconds)
    for period in PERIODS.values():
        throughput, _, wait, run = charts.charts([run_counts] * period.slots, period, 1e9)
        assert int(throughput.scale[0].replace(",", "")) >= runs
        assert wait.is_empty and not run.is_empty


def test_a_write_whose_answer_is_lost_counts_once(app, jobs, recorder, monkeypatch):
    store = app.connection().store
    commit = store.commit

    def lose_answer(changes):
        commit(changes)
        raise StoreUnavailable("no answer")

    jobs.add.enqueue(1)
    jobs.run()
    with monkeypatch.context() as patch, pytest.raises(StoreUnavailable):
        patch.setattr(store, "commit", lose_answer)
        recorder.flush()
    jobs.add.enqueue(2)
    jobs.run()
    recorder.flush()
    assert summed(rollups.total(app.connection().unit_of_work())).runs == 2
    assert all(cell.due for cell in store.scan_cells(rollups.ROLLUP, 100))


def test_the_overview_narrows_to_a_queue_or_a_job(api, app, jobs, recorder):
    app.enqueue_many([jobs.add.bind(1), jobs.add.bind(2), jobs.fail.bind("no")])
    jobs.run()
    recorder.flush()
    for query, runs in {"": 3, "period=7d": 3, "name=add": 2, "queue=money": 0}.items():
        assert f'<dt>Runs</dt><dd class="">{runs}</dd>' in api.get(f"/?{query}").text
    assert "1 failed run" in api.get("/").text


@pytest.mark.backends(*STORES)
def test_workers_store_exact_counts_by_the_time_they_exit(project):
    module = project.load("web/apps/counted")
    module.app.enqueue_many([module.quick.bind()] * 500 + [module.slow.bind()])
    workers = [project.worker("--stop-when-empty", "--quiet", JOBKEEL_LEASE="30") for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    unit = module.app.connection().unit_of_work()
    total = rollups.total(unit)
    quick, slow = total.by_queue["default"]["quick"], total.by_queue["other"]["slow"]
    assert (quick.runs, quick.failures, quick.run.count, quick.wait.count) == (500, 0, 500, 500)
    assert (slow.runs, slow.failures, slow.gave_up, slow.run.up_to(0.075)) == (2, 2, 1, 0)
    for period in PERIODS.values():
        assert summed(*rollups.history(unit, period)).runs == 502
