"""Queues mail of every kind, and writes down what Django would have sent at once."""

from email.message import MIMEPart
from email.mime.image import MIMEImage
from pathlib import Path

import django
import pytest
from django.core import mail
from django.db import transaction
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from jobkeel import ConfigurationError
from jobkeel.django import app

BINARY = bytes(range(256))


class Signed(mail.EmailMessage):
    def message(self, **options):
        message = super().message(**options)
        message["X-Signature"] = "signed"
        return message


def inline_image():
    if django.VERSION < (6,):
        part = MIMEImage(BINARY, "png")
    else:
        part = MIMEPart()
        part.set_content(BINARY, "image", "png")
    part["Content-ID"] = "<logo>"
    return part


rich = mail.EmailMultiAlternatives(
    gettext_lazy("Reçu"),
    mark_safe("Grüße\n"),
    "Shop <shop@example.com>",
    ["Zoë <to@example.com>"],
    cc=["cc@example.com"],
    bcc=["hidden@example.com"],
    reply_to=["help@example.com"],
    headers={"X-Sale": "7"},
)
rich.attach_alternative("<p>Grüße</p>\n", "text/html")
rich.attach("large.pdf", BINARY * 8192)
rich.attach("prix é.csv", "é,1\n")
rich.attach(inline_image())
rich.attach("old.eml", mail.EmailMessage("Old", "Text\n", to=["a@example.com"]), "message/rfc822")
html = mail.EmailMessage("HTML", "<b>Hi</b>\n", to=["to@example.com"])
html.content_subtype = "html"

with transaction.atomic():
    assert mail.send_mail("Undone", "Text", None, ["to@example.com"]) == 1
    transaction.set_rollback(True)
with transaction.atomic():
    for number, each in enumerate([rich, html, Signed("Signed", "Text\n", to=["to@example.com"])]):
        Path(f"expected-{number}.eml").write_bytes(each.message().as_bytes())
        assert each.send() == 1
    assert app.counts()["ready"] == 0
assert mail.send_mail("To nobody", "Text", None, []) == 0
assert mail.send_mail("Refused", "Text", None, ["unknown@example.com"]) == 1
with pytest.raises(ValueError, match=r"newline|linefeed"):
    mail.send_mail("Two\nlines", "Text", None, ["to@example.com"])
with pytest.raises(ConfigurationError, match="cannot take host"):
    mail.get_connection(host="elsewhere")
assert app.counts()["ready"] == 4
