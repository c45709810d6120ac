"""Importing an App by name."""

import pytest

from jobkeel import ConfigurationError
from jobkeel.app.loading import load_app


def test_an_app_that_fails_as_it_is_asked_for_gives_its_cause(tmp_path, monkeypatch):
    (tmp_path / "on_demand.py").write_text(
        "def __getattr__(name):\n"
        "    if name != 'app':\n"
        "        raise AttributeError(name)\n"
        "    import misspelt_settings\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match=r"No module named 'misspelt_settings'.*line 4"):
        load_app("on_demand:app")
