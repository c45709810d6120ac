from pathlib import Path

from jobkeel.definitions.naming import module_name


def test_a_project_at_the_root_of_the_file_system_has_module_names(monkeypatch):
    """As in an image that copies a project, with its `__init__.py`, to `/`."""
    answers = iter([True] * 100)  # so that an endless search fails
    with monkeypatch.context() as patch:
        patch.setattr(Path, "exists", lambda path: next(answers))
        name = module_name(Path("/shop/tasks.py"))
    assert name == "shop.tasks"
