"""The docs' samples run, and their links lead somewhere."""

import inspect
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import jobkeel
from jobkeel.definitions.options import JobOptions
from jobkeel.handles.selection import Filters

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/*.md")])
PAGES.append(ROOT / "tests" / "README.md")
SAMPLE = re.compile(r"^```python( file=\S+)?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def read(name):
    return (ROOT / "docs" / name).read_text()


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@named([page for page in PAGES if SAMPLE.search(page.read_text())])
def test_a_pages_samples_run_in_order(page, tmp_path):
    """A sample that is one file of a larger set-up is only compiled here."""
    script = ""
    for file, code in SAMPLE.findall(page.read_text()):
        compile(code, str(page), "exec")
        script += "" if file else code
    (tmp_path / "sample.py").write_text(script)
    environment = {**os.environ, "JOBKEEL_URL": f"sqlite:///{tmp_path}/jobs.db"}
    ran = subprocess.run(
        [sys.executable, "sample.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@named(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_the_reference_has_every_public_name_and_option():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]*`", read("reference.md")))))
    assert {*jobkeel.__all__, *JobOptions.__annotations__, *Filters.__annotations__} <= words


def test_the_settings_have_every_argument_and_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].keys() - {"all", "dev"}
    words = set(re.findall(r"`(\w+)`", read("reference.md").partition("\n## App\n")[0]))
    assert {*inspect.signature(jobkeel.App).parameters, *extras} <= words


@pytest.mark.parametrize(
    ("pattern", "folder"),
    [
        (r"jobkeel\.[EW]\d{3}", "django"),
        (r"messaging\.[\w.]+", "telemetry"),
    ],
    ids=["django checks", "span attributes"],
)
def test_the_manual_has_the_names_that_the_source_uses(pattern, folder):
    source = "".join(file.read_text() for file in (ROOT / "src/jobkeel" / folder).rglob("*.py"))
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    names = set(re.findall(rf'"({pattern})"', source))
    assert names and names <= set(re.findall(pattern, manual))


def test_the_tutorial_runs_its_job_and_passes_its_test(tmp_path):
    page = read("tutorial.md")
    (tmp_path / "jobs.py").write_text("\n\n".join(code for _, code in SAMPLE.findall(page)))
    [commands] = re.findall(r"```sh\n(export JOBKEEL_APP.*?)```", page, re.DOTALL)
    environment = {name: value for name, value in os.environ.items() if "JOBKEEL" not in name}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["sh", "-ec", commands + "pytest jobs.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert re.search(r"jobs\.send_invoice +default +succeeded", ran.stdout)
    assert "1 passed" in ran.stdout
