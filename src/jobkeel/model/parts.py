"""Keeping records small. Large arguments, results and errors are stored in cells of their own."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Raw, json
from msgspec.structs import replace

from jobkeel.model.changes import CHUNK_BYTES
from jobkeel.model.records import NULL, ErrorRecord, Part, Record, decode_stored, encode_record

PART = "part:"
LARGE = 4096  # bytes
_KEPT_OF_MESSAGE = 80


def input_size(job: Record) -> int:
    """The bytes that a worker must load to run the job."""
    size = job.args_part.size if job.args_part else len(job.args)
    if job.failure_part is not None:
        return size + job.failure_part.size
    return size if job.failure is None else size + len(encode_record(job.failure))


def inputs_of(job: Record) -> list[Part]:
    return [part for part in (job.args_part, job.failure_part) if part]


def parts_of(job: Record) -> list[Part]:
    errors = [job.error, *(attempt.error for attempt in job.attempts)]
    found = [*inputs_of(job), job.result_part, *(error.part for error in errors if error)]
    return list(dict.fromkeys(part for part in found if part))


def may_have_parts(job: Record) -> bool:
    """A quick test that most jobs fail: whether it has parts, or values that should be."""
    return bool(
        len(job.args) > LARGE
        or len(job.result) > LARGE
        or job.args_part
        or job.result_part
        or job.failure_part
        or job.failure
        or job.error
        or (job.attempts and (job.runs > 1 or job.attempts[0].error))
    )


def detached(job: Record, keep: Callable[[bytes], Part]) -> Record:
    """A copy of the job, whose large values have been handed to `keep`."""
    job = replace(job)
    if len(job.args) > LARGE:
        job.args, job.args_part = NULL, keep(bytes(job.args))
    if len(job.result) > LARGE:
        job.result, job.result_part = NULL, keep(bytes(job.result))
    if job.failure is not None and len(failure := encode_record(job.failure)) > LARGE:
        job.failure, job.failure_part = None, keep(failure)
    errors = [job.error, *(attempt.error for attempt in job.attempts)]
    inline = {error: len(error.message + error.traceback) for error in errors if error}
    inline = {error: size for error, size in inline.items() if not error.part}
    if sum(inline.get(error, 0) for error in errors if error) > LARGE:
        large = [error for error, size in inline.items() if size > 2 * _KEPT_OF_MESSAGE]
        kept = {error: keep(json.encode(error)) for error in large}

        def shorten(error: ErrorRecord | None, most: int | None) -> ErrorRecord | None:
            if error is None or error not in kept:
                return error
            return replace(error, message=error.message[:most], traceback="", part=kept[error])

        job.error = shorten(job.error, None)  # listings show and group by its message
        job.attempts = tuple(
            replace(run, error=shorten(run.error, _KEPT_OF_MESSAGE)) for run in job.attempts
        )
    return job


def attached(job: Record, values: Mapping[str, bytes]) -> Record:
    """A copy of the job with those of its parts that are among the values."""

    def whole(error: ErrorRecord | None) -> ErrorRecord | None:
        if error is None or error.part is None or error.part.cell not in values:
            return error
        return json.decode(values[error.part.cell], type=ErrorRecord)

    job = replace(job, error=whole(job.error))
    job.attempts = tuple(replace(run, error=whole(run.error)) for run in job.attempts)
    if job.args_part and job.args_part.cell in values:
        job.args, job.args_part = Raw(values[job.args_part.cell]), None
    if job.result_part and job.result_part.cell in values:
        job.result, job.result_part = Raw(values[job.result_part.cell]), None
    if job.failure_part and job.failure_part.cell in values:
        job.failure, job.failure_part = decode_stored(values[job.failure_part.cell], Record), None
    return job


def in_chunks(jobs: list[Record], wanted: Callable[[Record], list[Part]]) -> Iterator[list[Record]]:
    """Runs of jobs whose wanted parts fit in one read."""
    chunk: list[Record] = []
    size = 0
    for job in jobs:
        more = sum(part.size for part in wanted(job))
        if chunk and size + more > CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
        chunk.append(job)
        size += more
    yield chunk
