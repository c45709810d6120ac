"""Storing the jobs and files that come over HTTP, within the HTTP quota."""

import hashlib
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO, NamedTuple, cast

import msgspec
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from jobkeel.app.extensions import CSV_IMPORT
from jobkeel.csv_import import upload_cells as ownership
from jobkeel.csv_import import uploads
from jobkeel.csv_import.options import CsvOptions
from jobkeel.definitions.call import Call
from jobkeel.definitions.job import Job
from jobkeel.errors import ConfigurationError, InvalidArguments, JobFailed, MissingExtra, StoreError
from jobkeel.handles.info import JobInfo
from jobkeel.model import checks
from jobkeel.model.ids import digest
from jobkeel.model.plans import Receipt
from jobkeel.policy import http_quota
from jobkeel.policy.http_quota import Allowance, Quota
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.web import problems
from jobkeel.web.access import Caller
from jobkeel.web.site import caller_of, site_of

# The other options are limits, which are the server's to set.
CSV_OPTIONS = [name for name in CsvOptions.__struct_fields__ if not name.startswith("max_")]
LOCK_TIMEOUT = 2.0


class Accepted(NamedTuple):
    receipt: Receipt
    allowance: Allowance


def callers_key(request: Request, key: str) -> str:
    """An idempotency key, bare or quoted, belongs to the caller that sent it."""
    bare = key[1:-1] if len(key) > 2 and key[0] == key[-1] == '"' else key
    return digest("http", (caller_of(request) or Caller()).name, bare)


def _client_of(request: Request) -> str:
    return request.client.host if request.client else ""


def _quota_of(request: Request) -> Quota:
    settings = site_of(request).settings
    return Quota(settings.rate_limit, settings.max_pending)


def count_request(request: Request, call: Call[Any]) -> Allowance:
    """For a request that makes jobs of the call in another way than a submission."""
    connection, _ = site_of(request).app.producer.prepare([call], {})
    client, quota = _client_of(request), _quota_of(request)
    return connection.transact(lambda unit: http_quota.count(unit, client, quota))


class Intake:
    """One request's submission."""

    def __init__(self, request: Request, call: Call[Any], key: str | None, content: str) -> None:
        self._site = site_of(request)
        self._client, self._quota = _client_of(request), _quota_of(request)
        self._call = call
        self._connection, self._submission = self._site.app.producer.prepare([call], {})
        if key:
            self._submission.key = callers_key(request, key)
            self._submission.fingerprint = " ".join(call.job.digests(call.job.name, content))

    def _submit_within_quota(self, unit: UnitOfWork) -> Accepted:
        return Accepted(*http_quota.submit(unit, self._submission, self._client, self._quota))

    def submit(self, *, has_file: bool = False) -> Accepted:
        def decide(unit: UnitOfWork) -> Accepted:
            accepted = self._submit_within_quota(unit)
            if has_file and not accepted.receipt.duplicate:
                ownership.adopt(unit, accepted.receipt.id)
            return accepted

        site, connection = self._site, self._connection
        with site.app.producer.wrapped(self._submission), ExitStack() as stack:
            # The lock only avoids conflicts between commits. The store keeps the quota exact.
            if site.quota_lock.acquire(timeout=LOCK_TIMEOUT):
                stack.callback(site.quota_lock.release)
            accepted = connection.transact(decide)
        with suppress(JobFailed):  # the answer shows the job's state
            if connection.inline:
                connection.inline.run_submitted(self._submission)
        return accepted

    def submit_with(self, file: BinaryIO) -> Accepted:
        connection = self._connection
        # A trial that is never committed, so that no file is stored for a refused job.
        trial = self._submit_within_quota(connection.unit_of_work())
        if trial.receipt.duplicate:
            return trial
        job_id, is_kept = trial.receipt.id, False
        try:
            place = uploads.storage(self._site.app, self._site.settings.uploads)
        except ConfigurationError as error:
            raise HTTPException(501, str(error)) from None
        try:
            uploads.save(connection, place, job_id, file)
            accepted = self.submit(has_file=True)
            is_kept = not accepted.receipt.duplicate
            return accepted
        finally:
            if not is_kept:
                with suppress(StoreError):  # then a worker removes it
                    uploads.discard(connection, job_id)


def import_csv(request: Request, form: FormData, key: str | None) -> Accepted:
    site = site_of(request)
    job = _import_job(request)
    upload = form.get("file")
    if not isinstance(upload, UploadFile):
        raise InvalidArguments("Send the file as the multipart part 'file'.")
    if (upload.size or 0) > site.settings.max_upload:
        raise problems.too_large(site.settings.max_upload)
    options = _options(form, site.settings.max_columns, site.settings.max_field_bytes)
    content = hashlib.file_digest(cast(Any, upload.file), "sha256").hexdigest()
    upload.file.seek(0)
    shown = "".join(filter(str.isprintable, upload.filename or ""))[-200:] or "upload.csv"
    call = job.bind(source=shown, options=options, uploaded=True)
    content = f"{content} {options}"
    return Intake(request, call, key or _form_key(form, content), content).submit_with(upload.file)


def import_again(request: Request, form: FormData, earlier: JobInfo) -> Accepted:
    """A new import of an earlier one's file. An upload is copied, so that each job owns a file."""
    site, job, arguments = site_of(request), _import_job(request), earlier.to_dict()["args"]
    is_upload = arguments.get("uploaded", False)
    # A program that named its own file also chose its limits.
    limits = site.settings if is_upload else CsvOptions(**arguments.get("options", {}))
    options = _options(form, limits.max_columns, limits.max_field_bytes)
    call = job.bind(source=arguments["source"], options=options, uploaded=is_upload)
    content = f"{earlier.id} {options}"
    submission = Intake(request, call, _form_key(form, content), content)
    if not is_upload:
        return submission.submit()
    url = uploads.location(site.app.connection(earlier.connection), earlier.id)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(uploads.open_file(url)) if url else None
        except FileNotFoundError:
            file = None
        if file is None:
            raise InvalidArguments("The file of this import is no longer stored. Upload it again.")
        return submission.submit_with(file)


def _import_job(request: Request) -> Job[..., Any]:
    job = site_of(request).app.registry.get(CSV_IMPORT)
    if job is None:
        raise HTTPException(501, str(MissingExtra("CSV import", "csv")))
    return job


def _form_key(form: FormData, content: str) -> str | None:
    """One showing of a form makes one job for the same file and options, however often sent."""
    return digest("form", str(once), content) if (once := form.get("once")) else None


def _options(form: FormData, max_columns: int, max_field_bytes: int) -> CsvOptions:
    if unknown := form.keys() - {"file", "csrf", "once", *CSV_OPTIONS}:
        raise InvalidArguments(
            f"Unknown part {min(unknown)!r:.80}. Beside 'file' there are: {', '.join(CSV_OPTIONS)}"
        )
    given = {name: form[name] for name in CSV_OPTIONS if form.get(name)}
    limits = {"max_columns": max_columns, "max_field_bytes": max_field_bytes}
    try:
        options = msgspec.convert(given | limits, CsvOptions, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidArguments(f"A CSV option is wrong: {error}") from None
    for name in ("header_line", "first_line", "last_line"):
        checks.whole_number(getattr(options, name) or 0, name, 0)
    return options
