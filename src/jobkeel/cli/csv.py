"""The `csv` command."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from jobkeel import system
from jobkeel.app import extensions, settings
from jobkeel.app.application import App
from jobkeel.cli import csv_app, output
from jobkeel.cli.output import Styled, say
from jobkeel.csv_import.options import CsvOptionError, CsvOptions
from jobkeel.csv_import.wording import how_read
from jobkeel.errors import JobkeelError, MissingExtra
from jobkeel.handles.info import JobInfo
from jobkeel.model.ids import new_id
from jobkeel.model.records import BROKEN, UNFINISHED, State
from jobkeel.stores import urls
from jobkeel.wording import counted

POLL_INTERVAL = 0.03


@click.command()
@click.argument(
    "files", nargs=-1, required=True, metavar="FILE...", type=click.Path(readable=False)
)
@click.option("--delimiter", help="One character, or 'tab'.")
@click.option("--encoding", help="Such as cp1252.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="For all columns.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For all columns.")
@click.option("--header-line", type=int, help="The line that names the columns; 0 for none.")
@click.option("--first-line", type=int, help="Where the data starts.")
@click.option("--last-line", type=int, help="Where the data ends.")
@click.option("--totals", type=click.Choice(["skip", "count"]), help="For rows that hold sums.")
@click.option("--max-columns", type=int, help="[default: 1000]")
@click.option("--max-field-bytes", type=int, help="[default: 1048576]")
@click.option("--processes", type=click.IntRange(1, 1000), help="[default: one for each core]")
@click.option("--json", "as_json", is_flag=True, help="Print one result a line, in order.")
def csv(files: tuple[str, ...], processes: int | None, as_json: bool, **flags: Any) -> None:
    """Run CSV files through a queue, for column statistics.

    It needs no app. It starts a worker of its own, on JOBKEEL_URL or else on a temporary store.
    What the flags do not say is worked out from each file. A FILE of - is standard input.
    """
    options = _options(flags)
    if not extensions.has_csv_extra():
        raise MissingExtra("jobkeel csv", "csv")
    with ExitStack() as stack:
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as on Ctrl-C
        stack.callback(signal.signal, signal.SIGTERM, earlier)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jobkeel-csv-")))
        url, name = _store_url(folder), f"csv-import-{new_id()}"
        app, job = csv_app.import_job(url, name)
        stack.callback(app.close)
        if app.paused().is_paused(csv_app.QUEUE):
            raise JobkeelError("The store's queues are paused. Resume them, or unset JOBKEEL_URL.")
        calls = [job.bind(_path_for_worker(file, folder), options) for file in files]
        ids = [handle.id for handle in app.enqueue_many(calls)]
        stack.callback(app.forget_all, name=name, state=UNFINISHED + BROKEN)
        count = min(processes or system.processor_count(), len(files))
        with _worker(url, name, count, folder) as worker:
            outcomes = _follow(app, ids, worker, folder / "worker.log")
    for number, (file, outcome) in enumerate(zip(files, outcomes, strict=True)):
        _report(file, outcome, as_json=as_json, is_first=number == 0)
    if any(outcome.state is not State.SUCCEEDED for outcome in outcomes):
        raise click.exceptions.Exit(1)


def _options(flags: dict[str, Any]) -> CsvOptions:
    if flags["delimiter"] in ("tab", r"\t"):
        flags["delimiter"] = "\t"
    try:
        return CsvOptions(**{name: value for name, value in flags.items() if value is not None})
    except CsvOptionError as error:
        raise click.UsageError(_in_flags(str(error))) from None


def _in_flags(message: str) -> str:
    """Reword an error of the job: an option such as first_line becomes --first-line."""
    for name in CsvOptions.__struct_fields__:
        if "_" in name:
            message = message.replace(name, f"--{name.replace('_', '-')}")
    return re.sub(r"\b(totals)(?= to ')", r"--\1", message)


def _store_url(folder: Path) -> str:
    url = settings.environment("URL")
    if url is None or urls.kind_of(url) == "sync":
        return f"sqlite:///{folder / 'jobs.db'}"
    return f"sqlite:///{urls.sqlite_path(url)}" if urls.kind_of(url) == "sqlite" else url


def _path_for_worker(file: str, folder: Path) -> str:
    """A pipe is copied to a file, since only this process can read it, and only once."""
    path = Path(os.path.realpath(file))
    is_storable = str(path).isprintable()
    try:
        is_stream = file == "-" or Path(file).is_fifo()
        if not is_stream and (is_storable or not path.is_file()):
            return os.fsencode(path).decode(errors="replace")
        copy = folder / new_id()
        with click.open_file(file, "rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
    except OSError as error:
        raise JobkeelError(f"Cannot read {file}: {error.strerror}") from None
    return str(copy)


@contextmanager
def _worker(url: str, name: str, processes: int, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "jobkeel", "-A", f"{csv_app.__name__}:app", "work", "--quiet"]
    command += ["--queue", csv_app.QUEUE, "--processes", str(processes), "--timeout", "0"]
    command += ["--grace", "0", "--stop-when-empty"]  # so it ends even if this process is killed
    own = {"JOBKEEL_URL": url, csv_app.NAME_VARIABLE: name, "TMPDIR": str(folder)}
    environment = os.environ | own
    with (folder / "worker.log").open("wb") as log:
        # In its own folder, where no stray .py file beside the data can be imported.
        worker = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        yield worker
    finally:
        worker.terminate()
        worker.wait()


def _follow(app: App, ids: list[str], worker: subprocess.Popen[bytes], log: Path) -> list[JobInfo]:
    from rich.progress import Progress

    screen, ended = output.console(err=True), dict[str, JobInfo]()
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(f"Reading {counted(len(ids), 'file')}", total=len(ids))
        while waiting := [job_id for job_id in ids if job_id not in ended]:
            time.sleep(POLL_INTERVAL)
            has_exited = worker.poll() is not None
            records = app.connection().read(lambda store: store.jobs(waiting))
            finished = app.connection().whole([job for job in records if job.finished])
            ended |= {job.id: JobInfo(job, app.registry) for job in finished}
            if len(records) < len(waiting):
                raise JobkeelError("Someone deleted the files' jobs from the store.")
            if has_exited and len(ended) < len(ids):
                log_tail = log.read_text(errors="replace").strip()[-1000:]
                raise JobkeelError(f"The worker stopped before it was done. {log_tail}")
            under_way = sum(job.progress or 0 for job in records if not job.finished)
            bar.update(task, completed=len(ended) + under_way)
    return [ended[job_id] for job_id in ids]


def _report(file: str, job: JobInfo, *, as_json: bool, is_first: bool) -> None:
    if job.state is not State.SUCCEEDED:
        cause = job.error.message if job.error else f"its job was {job.state}"
        say(f"Error: {file}: {_in_flags(cause)}", err=True)
    elif as_json:
        output.print_json(job.result)
    else:
        if not is_first:
            click.echo()
        title = Styled(f"{file}: {counted(job.result['rows'], 'row')}", "bold cyan")
        headers = ["Column~", "Type", ">Empty", ">Min~", ">Max~", ">Sum~", ">Mean"]
        output.draw(output.plain(title), output.table(headers, map(_row, job.result["columns"])))
        say(how_read(job.result["read_as"]))


def _row(column: dict[str, Any]) -> list[object]:
    if column["type"] == "text":
        lengths = (column["min_length"], column["max_length"])
        figures: list[object] = [
            "" if length is None else Styled(counted(length, "char"), "dim") for length in lengths
        ]
    else:
        figures = [str(column.get(name, "")) for name in ("min", "max")]
    mean = column.get("mean")
    totals = [str(column.get("sum", "")), "" if mean is None else f"{float(mean):.6g}"]
    return [column["name"], column["type"], column["empty"], *figures, *totals]
