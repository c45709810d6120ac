"""Encrypting ("sealing") what an encrypted job stores, with the keys in JOBKEEL_KEYS."""

import os
from base64 import urlsafe_b64decode
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Raw

from jobkeel.errors import ConfigurationError, needing_extra
from jobkeel.model.records import NULL, Record

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet

_MAKE_A_KEY = (
    "Make one with: python -c 'from cryptography.fernet import Fernet; "
    "print(Fernet.generate_key().decode())'"
)


@lru_cache(maxsize=1)
def _cipher(keys: str) -> "MultiFernet":
    with needing_extra("encrypt=True", "crypto"):
        from cryptography.fernet import Fernet, MultiFernet
    if not keys:
        raise ConfigurationError(f"encrypt=True needs a key in JOBKEEL_KEYS. {_MAKE_A_KEY}")
    try:
        return MultiFernet([Fernet(key) for key in keys.replace(",", " ").split()])
    except ValueError:
        raise ConfigurationError(f"JOBKEEL_KEYS holds a bad key. {_MAKE_A_KEY}") from None


@lru_cache(maxsize=1)
def _digest_secrets(keys: str) -> list[bytes]:
    import hmac

    _cipher(keys)  # refuses a missing or bad key
    distinct = dict.fromkeys(map(urlsafe_b64decode, keys.replace(",", " ").split()))
    return [hmac.digest(key, b"jobkeel keyed digest", "sha256") for key in distinct]


def has_keys() -> bool:
    return bool(os.environ.get("JOBKEEL_KEYS"))


def keyed_digests(plain: str) -> list[str]:
    """Digests that need a key, since anyone can test guesses against a plain digest.

    There is one for each key, so two processes that share any key have one in common.
    """
    import hmac

    secrets = _digest_secrets(os.environ.get("JOBKEEL_KEYS", ""))
    return [hmac.digest(secret, plain.encode(), "sha256").hex()[:32] for secret in secrets]


def seal_text(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    return _cipher(os.environ.get("JOBKEEL_KEYS", "")).encrypt(data).decode()


def unseal_text(token: str) -> bytes:
    cipher = _cipher(os.environ.get("JOBKEEL_KEYS", ""))
    from cryptography.fernet import InvalidToken

    try:
        return cipher.decrypt(token)
    except InvalidToken:
        raise ConfigurationError("No key in JOBKEEL_KEYS decrypts this job.") from None


def seal(data: bytes) -> Raw:
    """Encrypted JSON, as a JSON string."""
    return Raw(f'"{seal_text(data)}"'.encode())


def seal_inputs(job: Record) -> None:
    """Make an encrypted job of a plain one that has its arguments loaded."""
    job.args, job.args_part, job.encrypted = seal(bytes(job.args)), None, True
    job.context = NULL if job.context == NULL else seal(bytes(job.context))


def unseal(data: Raw, encrypted: bool) -> bytes | Raw:
    text = bytes(data) if encrypted else b""
    return unseal_text(text[1:-1].decode()) if text.startswith(b'"') else data
