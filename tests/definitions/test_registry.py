import pytest

from jobkeel import App, Concurrency, ConfigurationError, JobFailed


def resize() -> None:
    pass


def test_a_job_with_aliases_can_be_a_failure_hook():
    app, heard = App("sync://"), []

    @app.on_failure
    @app.job(name="alert", aliases=["alarm"])
    def alert(info) -> None:
        heard.append(info.name)

    with pytest.raises(JobFailed):
        app.job(lambda: 1 / 0, name="divide", tries=1).enqueue()
    assert heard == ["divide"]
    assert app.registry["alarm"].is_hook


def test_a_job_that_is_defined_again_may_change_its_own_limit():
    app = App("sync://")
    app.job(resize, limits=[Concurrency("images", 1)])
    app.job(resize, limits=[Concurrency("images", 2)])
    with pytest.raises(ConfigurationError, match="two settings"):
        app.job(lambda: None, name="other", limits=[Concurrency("images", 1)])
