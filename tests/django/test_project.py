"""Settings, commands, checks, requests, and Django's own test runner."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.servers import free_port


@pytest.mark.parametrize("shop", ["sqlite", "postgres"], indirect=True)
def test_djangos_tests_are_isolated_and_reach_no_real_store(shop):
    shop.copy("shop_tests", "shop/tests.py")
    assert "Ran 10 tests" in shop.manage("test", "--noinput")
    assert not (shop.folder / ".jobkeel").exists()
    shop.script("no_jobs")


def test_the_manuals_first_steps_work_in_a_new_project(shop):
    page = (Path(__file__).parents[2] / "docs" / "django.md").read_text()
    steps = page.partition("\n## ")[2].partition("\n## ")[0]
    files = re.findall(r"```python file=(\S+)\n(.*?)```", steps, re.DOTALL)
    (commands,) = [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", steps, re.DOTALL)]
    assert sum(len(list(filter(None, source.splitlines()))) for _, source in files) < 10
    assert len(commands) == 3 and commands[0].startswith("pip install")

    shop.folder, shop.environment = shop.folder / "new", {}
    shop.folder.mkdir()
    shop.finish("-m", "django", "startproject", "mysite", ".")
    shop.add("shop/__init__.py", "")
    shop.add("mysite/settings.py", "INSTALLED_APPS += ['shop']\n")
    for name, source in files[:2]:
        shop.add(name, source)
    shop.finish(*commands[1].split()[1:])
    shop.manage("shell", "--command", files[2][1])
    output = shop.finish(*commands[2].split()[1:], "--processes", 1, "--stop-when-empty")
    assert "Hello, world" in output
    assert (shop.folder / ".jobkeel" / "jobs.db").exists()


def test_the_command_passes_on_options_and_errors(shop):
    shop.script("one_sale")
    assert "work" in shop.manage("jobkeel", "--help")
    shop.manage("jobkeel", "enqueue", "shop.jobs.read", "sale=1", "--settings", "settings")
    listed = shop.finish("-m", "jobkeel", "-A", "jobkeel.django:app", "jobs", "--json")
    assert [job["args"] for job in json.loads(listed)] == [{"sale": 1}]
    assert "Traceback" not in shop.manage("jobkeel", "show", "nothing", status=1)


def test_checks_name_what_is_wrong(shop):
    shop.add("settings.py", "JOBKEEL |= {'URLL': 1, 'URL': 'sync://'}\n")
    shop.add("shop/jobs.py", "@app.job\ndef broken(x: 'Missing'): pass\n")
    output = shop.manage("check", "--deploy", status=1)
    for expected in ("E002) JOBKEEL has no setting 'URLL'", "E003) shop.jobs.broken", "W002"):
        assert expected in output


def test_imports_must_be_a_list(shop):
    shop.add("settings.py", "JOBKEEL['IMPORTS'] = 'shop.jobs'\n")
    assert 'E001) JOBKEEL["IMPORTS"] must be a list' in shop.manage("check", status=1)


@pytest.mark.parametrize("flags", [[], ["-A", "shop.jobs"], ["-A", "settings"]])
def test_the_bare_command_points_to_manage_py(shop, flags):
    output = shop.finish("-m", "jobkeel", *flags, "jobs", status=1)
    assert "python manage.py jobkeel" in output and "Traceback" not in output


def test_checks_name_a_bad_url_and_a_store_that_is_down(shop):
    shop.add("settings.py", f"JOBKEEL['URL'] = 'redis://:secret@127.0.0.1:{free_port()}'\n")
    output = shop.manage("check", "--database", "default")
    assert "jobkeel.W001" in output and "secret" not in output
    shop.add("settings.py", "JOBKEEL['URL'] = 'nonsense'\nINSTALLED_APPS.remove('shop')\n")
    assert "E001) 'nonsense' is not a store URL" in shop.manage("check", status=1)


def test_with_no_store_a_job_runs_at_the_commit(shop):
    shop.add("settings.py", "JOBKEEL['URL'] = 'sync://'\n")
    shop.script("rollback_and_commit")
    assert [mark["n"] for mark in shop.marks("bill")] == [2]


def test_without_settings_the_command_says_so(tmp_path):
    command = [sys.executable, "-m", "jobkeel", "-A", "jobkeel.django:app", "jobs"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "DJANGO_SETTINGS_MODULE" in run.stderr
    assert "Traceback" not in run.stderr


def test_after_response_under_wsgi_and_asgi(shop):
    shop.copy("urls", "urls.py")
    shop.script("after_response")


def test_spawn_mode_starts_a_worker_after_the_commit(shop):
    shop.add("settings.py", "JOBKEEL['SPAWN'] = True\n")
    shop.script("enqueue_wait")
    psutil.Process(shop.wait_for_marks("start")[0]["pid"]).parent().kill()
