"""What mypy knows about a user's jobs."""

import re
import subprocess
import sys

SOURCE = """
from typing import assert_type
from jobkeel import App, Call, Depends, Handle

app = App()

@app.job
def report(user_id: int, month: int = 1, *, pdf: bytes = Depends(bytes)) -> str:
    return ""

@app.job(tries=3)
async def fetch(url: str) -> list[int]:
    return []

async def use() -> None:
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
