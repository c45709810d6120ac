"""Django's EmailMessage as a job's argument."""

import email
import email.policy
import re
from datetime import datetime
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any, Literal

from django.core.mail import EmailMessage, EmailMultiAlternatives
from msgspec import Struct

ADDRESS_LISTS = ("to", "cc", "bcc", "reply_to")
_FIELDS = {*ADDRESS_LISTS, "subject", "body", "from_email", "extra_headers", "connection"}
_FIELDS |= {"alternatives", "attachments"}
_CLASS_ATTRIBUTES = ("content_subtype", "encoding", "mixed_subtype", "alternative_subtype")
_RENDERING = re.compile(r"message|_(create|add)_\w+")  # the methods that build the MIME tree


class Part(Struct, omit_defaults=True):
    """A body, an alternative or an attachment."""

    # The last three: an attached mail, and the two classes of ready-made parts
    kind: Literal["text", "bytes", "message", "MIMEBase", "MIMEPart"]
    text: str = ""
    data: bytes = b""
    mimetype: str | None = None
    filename: str | None = None


class StoredMail(Struct):
    subject: str
    from_email: str
    addresses: dict[str, list[str]]
    headers: dict[str, str]
    body: Part
    alternatives: list[Part]
    attachments: list[Part]
    # What a backend may read besides, such as a mail service's tags or time to send
    attributes: dict[str, Any]
    times: dict[str, datetime]
    rendered: bytes | None  # only from a subclass that builds the message in its own way


def store(message: Any) -> StoredMail:
    rendered = message.message()  # so that a bad header raises in the caller, as with SMTP
    headers = {str(name): str(value) for name, value in message.extra_headers.items()}
    # Every try then has the same id, by which a mailbox knows a repeat.
    for name in ("Message-ID", "Date"):
        if rendered[name] and name.lower() not in map(str.lower, headers):
            headers[name] = str(rendered[name])
    others = {name: getattr(message, name) for name in _CLASS_ATTRIBUTES if hasattr(message, name)}
    others |= {k: v for k, v in vars(message).items() if k not in _FIELDS and k[0] != "_"}
    addresses = {name: [str(a) for a in getattr(message, name) if a] for name in ADDRESS_LISTS}
    named = {*addresses["to"], *addresses["cc"], *addresses["bcc"]}
    addresses["bcc"] += [each for each in map(str, message.recipients()) if each not in named]
    return StoredMail(
        subject=str(message.subject),
        from_email=str(message.from_email),
        addresses=addresses,
        headers=headers,
        body=_part(message.body or ""),
        alternatives=[_part(*each) for each in getattr(message, "alternatives", ())],
        attachments=[_attachment(each) for each in message.attachments],
        attributes={name: _plain(value) for name, value in others.items() if _is_plain(value)},
        times={name: value for name, value in others.items() if isinstance(value, datetime)},
        rendered=rendered.as_bytes() if _renders_itself(type(message)) else None,
    )


def _renders_itself(kind: type) -> bool:
    own = [base for base in kind.__mro__ if base not in EmailMultiAlternatives.__mro__]
    return any(_RENDERING.fullmatch(name) for base in own for name in vars(base))


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str.__str__(value) if isinstance(value, str) else value


def _attachment(given: Any) -> Part:
    if isinstance(given, Message):
        kind: Any = "MIMEPart" if isinstance(given, MIMEPart) else "MIMEBase"
        return Part(kind, data=given.as_bytes())
    filename, content, mimetype = given
    return _part(content, mimetype, None if filename is None else _plain(str(filename)))


def _part(content: Any, mimetype: str | None = None, filename: str | None = None) -> Part:
    if isinstance(content, EmailMessage):
        content = content.message()
    if isinstance(content, Message):
        return Part("message", "", content.as_bytes(), mimetype, filename)
    if isinstance(content, bytes | bytearray | memoryview):
        return Part("bytes", "", bytes(content), mimetype, filename)
    return Part("text", _plain(str(content)), b"", mimetype, filename)


def restore(mail: StoredMail) -> Any:
    message: Any = (EmailMultiAlternatives if mail.rendered is None else _RenderedMail)(
        subject=mail.subject,
        body=_content(mail.body),
        from_email=mail.from_email,
        headers=dict(mail.headers),
        **mail.addresses,
    )
    message.__dict__.update(mail.attributes | mail.times)
    if mail.rendered is not None:
        message.rendered = mail.rendered
    for part in mail.alternatives:
        message.attach_alternative(_content(part), part.mimetype)
    for part in mail.attachments:
        if part.kind in ("MIMEBase", "MIMEPart"):
            message.attachments.append(_content(part))
        else:
            message.attach(part.filename, _content(part), part.mimetype)
    return message


def _content(part: Part) -> Any:
    if part.kind == "MIMEPart":
        kind: Any = MIMEPart
        return email.message_from_bytes(part.data, kind, policy=email.policy.default)
    if part.kind == "MIMEBase":
        return email.message_from_bytes(part.data, _ParsedPart)
    if part.kind == "message":
        return email.message_from_bytes(part.data)
    return part.text if part.kind == "text" else part.data


class _ParsedPart(MIMEBase):
    """A MIMEBase whose headers all come from the parser."""

    def __init__(self, policy: Any = email.policy.compat32) -> None:
        Message.__init__(self, policy)


class _Verbatim(Message):
    """It gives back the bytes that it was parsed from, which a signature may cover."""

    source = b""

    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str = "") -> bytes:
        ending = linesep or (policy or self.policy).linesep
        return re.sub(rb"\r?\n", ending.encode(), self.source)


class _RenderedMail(EmailMultiAlternatives):  # type: ignore[misc]
    rendered = b""

    def message(self, *, policy: Any = email.policy.compat32) -> Message:
        parsed: _Verbatim = email.message_from_bytes(self.rendered, _Verbatim, policy=policy)
        parsed.source = self.rendered
        return parsed
