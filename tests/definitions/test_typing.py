"""What mypy knows about a user's jobs."""

import re
import subprocess
import sys

SOURCE = """
from typing import assert_type
from jobkeel import App, Call, Depends, Handle, current

app = App()

@app.job
def report(user_id: int, month: int = 1, *, pdf: bytes = Depends(bytes)) -> str:
    return ""

@app.job(tries=3)
async def fetch(url: str) -> list[int]:
    return []

@app.step
def split(document: int) -> list[str]:
    return []

@app.step(key="{page}")
async def read(page: str) -> int:
    return 0

async def use() -> None:
    job = current()
    assert_type(split(7), list[str])
    assert_type(await read("x"), int)
    assert_type(job.run(report.bind(7)), str)
    assert_type(job.gather(report.bind(n) for n in range(3)), list[str])
    assert_type(await job.agather([job.start(fetch.bind("x"))]), list[list[int]])
    assert_type(job.receive("approval", bool), bool)
    assert_type(await job.areceive("pages", list[int]), list[int])
    assert_type(job.saved(int), int | None)
    split("seven")  # wrong: arg-type
    assert_type(report(7), str)
    assert_type(report.bind(7), Call[str])
    assert_type(report.enqueue(7, month=6).result(), str)
    assert_type(report.bind(7).enqueue_if(True, delay=5), Handle[str] | None)
    assert_type(report.bind(7).after_response(), Handle[str])
    assert_type(app.enqueue_many([report.bind(7)]), list[Handle[str]])
    assert_type(await fetch("x"), list[int])
    assert_type(fetch.enqueue("x").result(), list[int])
    assert_type(await (await fetch.aenqueue("x")).aresult(), list[int])
    report.enqueue("seven")  # wrong: arg-type
    report.enqueue()  # wrong: call-arg
    await fetch.aenqueue(7)  # wrong: arg-type
    report.bind(7).enqueue(delay="soon")  # wrong: arg-type
    number: int = report.enqueue(7).result()  # wrong: assignment
"""


def test_mypy_checks_arguments_and_knows_results(tmp_path):
    (tmp_path / "user.py").write_text(SOURCE)
    # The drivers and frameworks take most of the time, and no name here comes from them.
    others = "django sqlalchemy psycopg pymysql redis pika opentelemetry pyarrow rich click fsspec"
    sections = "".join(f"[mypy-{name}.*]\nfollow_imports = skip\n" for name in others.split())
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\n{sections}")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "user.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = enumerate(SOURCE.split("\n"), 1)
    expected = [(str(n), line.split()[-1]) for n, line in lines if "# wrong" in line]
    assert re.findall(r"^user\.py:(\d+): error: .*\[(.+)\]$", output, re.M) == expected, output
