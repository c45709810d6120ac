"""Upload, split, summarize in parallel, merge, wait for a person, publish. Or else clean up.

jobkeel -A document_pipeline work &
python document_pipeline.py

Stop or kill the worker at any point: the next one goes on from the last saved step. A reviewer can
also answer from the dashboard, or with: jobkeel signal ID review '{"approved": true, "by": "me"}'
"""

import asyncio
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from jobkeel import App, Concurrency, Fail, JobFailed, SignalTimeout, current

app = App()
UPLOADS, PUBLISHED = Path("uploads"), Path("published")


@dataclass
class Review:
    approved: bool
    by: str


async def ask_model(text: str) -> str:
    """A stand-in for a language model, which answers with the first sentence."""
    await asyncio.sleep(0.1)
    if "CONFIDENTIAL" in text:
        raise Fail("the model refused the page")
    return text.partition(".")[0] + "."


@app.step
def upload(text: str) -> str:
    # The file is named after the job, so a step that repeats after a crash leaves no second one.
    UPLOADS.mkdir(exist_ok=True)
    path = UPLOADS / f"{current().id}.txt"
    path.write_text(text, encoding="utf-8")
    return str(path)


@app.step
def split(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").split("\n\n")


@app.job(tries=5, backoff=[2, 10, 60], limits=[Concurrency("model", 8)])
async def summarize(page: str) -> str:
    """A child job: each page has its own tries, and all documents share the limit."""
    return await ask_model(page)


@app.step
def merge(summaries: list[str]) -> str:
    return " ".join(summaries)


@app.step
def publish(summary: str, reviewer: str) -> str:
    PUBLISHED.mkdir(exist_ok=True)
    path = PUBLISHED / f"{current().id}.txt"
    path.write_text(f"{summary} (approved by {reviewer})", encoding="utf-8")
    return str(path)


@app.step
def remove_upload(path: str) -> None:
    Path(path).unlink(missing_ok=True)


@app.job
def process(text: str) -> str:
    job = current()
    path = upload(text)
    try:
        summary = merge(job.gather(summarize.bind(page) for page in split(path)))
        review = job.receive("review", Review, timeout=timedelta(days=3))  # holds no worker
    except JobFailed:
        reason = "a page could not be summarized"
    except SignalTimeout:
        reason = "nobody reviewed it in three days"
    else:
        if review.approved:
            return publish(summary, review.by)
        reason = f"{review.by} rejected it"
    remove_upload(path)  # the compensation is a step too, so it is retried and saved
    raise Fail(reason)  # not another exception, as a retry would only come here again


if __name__ == "__main__":
    report = "Sales rose. The north led.\n\nCosts fell. Rent is lower."
    for text, approved in [(report, True), (report, False), ("CONFIDENTIAL", True)]:
        handle = process.enqueue(text)
        while not (info := handle.info()).finished and "review" not in (info.waiting_for or ""):
            time.sleep(0.1)
        if not info.finished:
            handle.signal("review", Review(approved, by="the editor"))
        try:
            print(Path(handle.result(timeout=60)).read_text(encoding="utf-8"))
        except JobFailed as failed:
            print(f"{failed.info.error}. Last step: {failed.info.steps[-1].name}")
