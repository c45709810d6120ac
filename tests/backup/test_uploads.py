import io
from contextlib import closing
from pathlib import Path

import pytest

from jobkeel import App
from jobkeel.backup.restoring import restore
from jobkeel.backup.saving import save
from jobkeel.csv_import import uploads
from jobkeel.csv_import.upload_cells import adopt
from jobkeel.errors import StoreUnavailable
from tests.backup.test_backups import dying
from tests.support.commands import Commands

pytestmark = pytest.mark.backends("sqlite")
FILES = {"a": bytes(range(256)) * 10_000, "empty": b""}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "jobs.backup"


@pytest.fixture
def source(tmp_path):
    with closing(App(f"sqlite:///{tmp_path}/source.db")) as app:
        for name, data in FILES.items():
            app.registry["csv-import"].bind("a.csv", uploaded=True).enqueue(id=name)
            uploads.save(app.connection(), str(tmp_path / "old"), name, io.BytesIO(data))
            app.connection().transact(lambda unit, name=name: adopt(unit, name))
        yield app


def uploaded(app):
    found = {}
    for name in FILES:
        with uploads.open_file(uploads.location(app.connection(), name)) as file:
            found[name] = file.read()
    return found


def test_files_come_back_when_the_originals_are_lost(source, project, file):
    save(source.connections(), file)
    source.forget_all(state="ready")
    app = project.load("support/apps/empty").app
    Commands(project)("restore", file)
    assert uploaded(app) == FILES


@pytest.mark.parametrize("move", [False, True])
def test_in_a_shared_place_only_a_move_takes_over_the_files(source, app, file, tmp_path, move):
    save(source.connections(), file)
    restore(app.connections(), file, move=move, storage=lambda: str(tmp_path / "old"))
    assert uploaded(app) == FILES
    app.forget_all(state="ready")
    assert {path.stem for path in (tmp_path / "old").iterdir()} == set(() if move else FILES)


def test_files_are_restored_to_a_url_and_saved_from_there(source, app, file, tmp_path):
    save(source.connections(), file)
    restore(app.connections(), file, storage=lambda: f"memory://{tmp_path.name}")
    save(app.connections(), file)
    app.forget_all(state="ready")
    restore(app.connections(), file, storage=lambda: str(tmp_path / "new"))
    assert uploaded(app) == FILES


@pytest.mark.parametrize("move", [False, True])
def test_a_file_that_the_backup_lacks_is_read_where_it_was(source, app, file, caplog, move):
    path = Path(uploads.location(source.connection(), "a"))
    path.unlink()
    save(source.connections(), file)
    assert str(path) in caplog.text
    path.write_bytes(FILES["a"])
    restore(app.connections(), file, move=move, storage=lambda: str(file.parent / "new"))
    assert uploaded(app) == FILES
    app.forget("a")
    assert path.exists() == (not move)


def test_a_file_that_cannot_be_read_fails_the_backup(source, file):
    path = Path(uploads.location(source.connection(), "a"))
    path.unlink()
    path.mkdir()
    with pytest.raises(StoreUnavailable, match="Cannot read the upload"):
        save(source.connections(), file)
    assert not file.exists()


@pytest.mark.parametrize("last", range(2, 7))
def test_a_restore_that_dies_leaves_each_file_once(source, app, file, monkeypatch, last):
    save(source.connections(), file)
    place = file.parent / "new"
    with monkeypatch.context() as patch:
        patch.setattr(type(app.connection().store), "commit", dying(app, last))
        with pytest.raises(StoreUnavailable):
            restore(app.connections(), file, storage=lambda: str(place))
    restore(app.connections(), file, storage=lambda: str(place))
    assert uploaded(app) == FILES and len(list(place.iterdir())) == len(FILES)
