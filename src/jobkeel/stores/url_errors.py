"""Naming a URL in a message, without its secrets."""

import re
from urllib.parse import unquote, unquote_plus

from jobkeel.errors import ConfigurationError

# Up to the last "@": people paste passwords that hold "/", "#" or "@" without escaping them.
_USER_PASSWORD = re.compile(r"^((?:[^/@]*://|[a-z+]*:/)?[^:/]*:)(?!//)(.*)(?=@)", re.DOTALL)
_PARAMETER_PASSWORD = re.compile(r"((?:password|passwd|pwd)=)([^&]*)", re.IGNORECASE)
# Some hosts give out Redis URLs whose account is only a password, with no colon before it.
_LONE_PASSWORD = re.compile(
    r"^(\s*(?:redis|valkey|sentinel|unix)[\w+]*://)([^:]+):?(?=@)", re.IGNORECASE
)
# RabbitMQ's driver takes a key's password in a Python dict, which may or may not be escaped.
_BROKER_TLS = re.compile(r"(?<=ssl_options=).*", re.DOTALL)
_PASSWORD_IN_DICT = re.compile(r"""password['"]\s*:\s*b?(['"])(.*?)\1""", re.DOTALL)


def redact(url: str) -> str:
    url = _BROKER_TLS.sub(lambda rest: "***" if "password" in unquote(rest[0]) else rest[0], url)
    for pattern in (_PARAMETER_PASSWORD, _LONE_PASSWORD, _USER_PASSWORD):
        url = pattern.sub(r"\1***", url)
    return url


def scrub(message: str, url: str) -> str:
    """A driver's message, on one line and without the URL's passwords."""
    patterns = (_USER_PASSWORD, _PARAMETER_PASSWORD, _LONE_PASSWORD)
    found = [match[2] for pattern in patterns for match in pattern.finditer(url)]
    found += [match[2] for match in _PASSWORD_IN_DICT.finditer(unquote_plus(url))]
    # A driver that misreads an unescaped password quotes it in pieces.
    pieces = {each for s in found for each in (s, unquote(s), *re.split(r"[@/#?:]", s))} - {""}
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
