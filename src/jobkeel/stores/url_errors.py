"""Naming a URL in a message, without its secrets."""

import re
from urllib.parse import unquote

from jobkeel.errors import ConfigurationError

# Up to the last "@": people paste passwords that hold "/", "#" or "@" without escaping them.
_USER_PASSWORD = re.compile(r"^((?:[^/@]*://|[a-z+]*:/)?[^:/]*:)(?!//)(.*)(?=@)", re.DOTALL)
_PARAMETER_PASSWORD = re.compile(r"((?:password|passwd|pwd)=)([^&]*)", re.IGNORECASE)


def redact(url: str) -> str:
    return _USER_PASSWORD.sub(r"\1***", _PARAMETER_PASSWORD.sub(r"\1***", url))


def scrub(message: str, url: str) -> str:
    """A driver's message, on one line and without the URL's password."""
    for pattern in (_USER_PASSWORD, _PARAMETER_PASSWORD):
        if (match := pattern.search(url)) and match[2]:
            # A driver that misreads an unescaped password quotes it in pieces.
            pieces = {match[2], unquote(match[2]), *re.split(r"[@/#?:]", match[2])} - {""}
            for secret in sorted(pieces, key=len, reverse=True):
                message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
    return " ".join(message.split())


def invalid(url: str, reason: str) -> ConfigurationError:
    return ConfigurationError(f"{redact(url)!r} is not a valid URL: {scrub(reason, url)}")


def switch(url: str, name: str, value: str) -> bool:
    """The value of an option that is on or off."""
    if value.lower() not in ("true", "1", "false", "0"):
        raise invalid(url, f"{name} must be true or false")
    return value.lower() in ("true", "1")
