"""Mail that a worker sends, and that commits with the data."""

import smtplib
from collections.abc import Iterable
from typing import Any

from django.conf import settings
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

from jobkeel.app.application import App
from jobkeel.django.stored_mail import StoredMail, restore, store
from jobkeel.errors import ConfigurationError, Fail, JobkeelError
from jobkeel.model.codec import DEFAULT_MAX_SIZE

SEND_MAIL = "django-mail"
SMTP = "django.core.mail.backends.smtp.EmailBackend"
# A mail server can be down, or ask a sender to come back, for much longer than three quick tries.
TRIES, BACKOFF = 8, (10, 60, 300, 900, 1800, 3600, 7200)
LARGEST_MAIL = 35 * 2**20  # 25 MiB of attachments, the usual limit of mail servers, in base64


class EmailBackend(BaseEmailBackend):  # type: ignore[misc]
    def __init__(
        self, fail_silently: bool = False, *, alias: str | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.fail_silently, self.alias = fail_silently, alias
        # With an alias they come from MAILERS, where the worker finds them too.
        given = [k for k, v in options.items() if v is not None and not k.startswith("_")]
        if given and alias is None:
            raise ConfigurationError(
                f"A worker sends queued mail with the project's settings, so it cannot take "
                f"{', '.join(given)}. To send at once, name the backend: get_connection({SMTP!r})"
            )

    def send_messages(self, email_messages: Iterable[Any]) -> int:
        from jobkeel.django.application import app

        sendable = [store(message) for message in email_messages if message.recipients()]
        try:
            app.enqueue_many([app.registry[SEND_MAIL].bind(mail, self.alias) for mail in sendable])
        except JobkeelError:
            if not self.fail_silently:
                raise
            return 0
        return len(sendable)


class _WithRoomForMail:
    """The App as the mail job sees it. An attachment cannot be passed by reference."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.max_size = LARGEST_MAIL if app.max_size == DEFAULT_MAX_SIZE else app.max_size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._app, name)


def add_job(app: App) -> None:
    owner: Any = _WithRoomForMail(app)
    app.registry.add(owner, send_mail, {"name": SEND_MAIL, "tries": TRIES, "backoff": BACKOFF})
    app.registry.built_in.add(SEND_MAIL)


def sending_backend() -> Any:
    """The class that JOBKEEL["EMAIL_BACKEND"] names."""
    path = getattr(settings, "JOBKEEL", {}).get("EMAIL_BACKEND", SMTP)
    try:
        found = import_string(str(path))
    except ImportError as error:
        raise ConfigurationError(f'JOBKEEL["EMAIL_BACKEND"] cannot be imported: {error}') from None
    if isinstance(found, type) and issubclass(found, EmailBackend):
        raise ConfigurationError(
            f'JOBKEEL["EMAIL_BACKEND"] must name the backend that really sends, such as {SMTP!r}'
        )
    return found


def send_mail(mail: StoredMail, mailer: str | None = None) -> None:
    options = {"alias": mailer, **settings.MAILERS[mailer].get("OPTIONS", {})} if mailer else {}
    try:
        sending_backend()(**options).send_messages([restore(mail)])
    except smtplib.SMTPRecipientsRefused as error:
        if all(code >= 500 for code, _ in error.recipients.values()):
            raise Fail(f"The mail server refused every recipient: {error}") from error
        raise
    except smtplib.SMTPDataError as error:
        if error.smtp_code >= 500:
            raise Fail(f"The mail server refused the message: {error}") from error
        raise
