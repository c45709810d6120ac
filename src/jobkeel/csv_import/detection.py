"""Asks chardet for the file's encoding, and refuses a code page other than Windows-1252."""

import re
from collections.abc import Callable
from itertools import filterfalse, islice, takewhile
from typing import BinaryIO

import chardet

from jobkeel.csv_import.options import CsvError

SAMPLE_BYTES = 10 * 1024 * 1024
# With "ascii" among them, a first accent beyond the sample is refused instead of misread.
CERTAIN = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
WESTERN = "cp1252"
# chardet confuses these with each other on a table's few words, so they are named, never used.
RIVALS = (
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
    *("iso8859-2", "iso8859-7", "koi8-r", "cp866", "cp850", "mac-roman"),
)
# A few accents fit many code pages about equally well, so a rival needs a clear lead.
_LEAD_FACTOR = 2
_LEAD_MARGIN = 0.01
_SCORED_BYTES = 16 * 1024
_NOT_LATIN = r"[\u0370-\u1fff\u2500-\ud7ff]"
_MIXED_ALPHABETS = re.compile(f"[A-Za-z]{_NOT_LATIN}|{_NOT_LATIN}[A-Za-z]")

_PIECE_BYTES = 4096
_MOST_PIECES = 32
_CAPITALS = re.compile(rb"[A-Z]{2}")
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xf4](?:[\x80-\xbf]|\Z)")
# From "@" on, a byte may be the second half of a Chinese or Japanese character.
_ONLY_WORDS = bytes.maketrans(bytes(range(ord("@"))), b" " * ord("@"))


def detect_encoding(open_file: Callable[[], BinaryIO]) -> str:
    with open_file() as file:
        evidence = _evidence(file)
    guesses = chardet.detect_all(
        evidence,
        ignore_threshold=True,
        max_bytes=SAMPLE_BYTES,
        include_encodings=(*CERTAIN, WESTERN, *RIVALS),
        compat_names=False,
        prefer_superset=False,
    )
    best = guesses[0]
    if best["encoding"] is None:
        raise CsvError(
            f"The file is not text (it looks like {best['mime_type']}). "
            "Save it as CSV, or set encoding if it is text after all."
        )
    if best["encoding"] in CERTAIN:
        return best["encoding"]
    western = next((guess["confidence"] for guess in guesses if guess["encoding"] == WESTERN), 0)
    if best["confidence"] > _LEAD_FACTOR * western + _LEAD_MARGIN:
        _refuse_other_reading(evidence[:_SCORED_BYTES], best["encoding"])
    return WESTERN


def _evidence(file: BinaryIO) -> bytes:
    """Each word beyond ASCII, once: digits would fill the little that chardet scores."""
    sizes = (min(_PIECE_BYTES, left) for left in range(SAMPLE_BYTES, 0, -_PIECE_BYTES))
    pieces = takewhile(bool, map(file.read, sizes))
    head = b"".join(islice(pieces, _MOST_PIECES))
    if b"\0" in head:
        # UTF-16 and binary files have no words to be cut at single bytes.
        return b"".join([head, *pieces])
    beyond_ascii = (piece for piece in pieces if not piece.isascii())
    text = b"".join([head, *islice(beyond_ascii, _MOST_PIECES)])
    if text.isascii():
        return text
    text = text.translate(_ONLY_WORDS)
    distinct = dict.fromkeys(word for word in text.split() if not word.isascii())
    words = b" ".join(map(_without_capitals, distinct))
    # chardet knows a byte-order mark only at the very start, and half a character only at the end.
    before, after = (b" " if end.isascii() else b"" for end in (text[:1], text[-1:]))
    return before + words + after


def _without_capitals(word: bytes) -> bytes:
    """chardet's models know hardly any capitals. The Latin code pages pair most cases alike."""
    if _CAPITALS.search(word) and not _UTF8_CHARACTER.search(word):
        return word.decode("latin-1").lower().encode("latin-1")
    return word


def _refuse_other_reading(evidence: bytes, rival: str) -> None:
    accents = set(filterfalse(str.isascii, evidence.decode(WESTERN, "replace")))
    # One accented letter cannot tell Tromsø in cp1252 from Plzeň in cp1250.
    if len(accents) == 1 and accents.pop().isalpha():
        return
    for word in evidence.split():
        western, other = (word.decode(name, "replace") for name in (WESTERN, rival))
        # chardet overrates a lone byte such as à, and does not mind two alphabets in one word.
        if len(word) > 1 and western != other and not _MIXED_ALPHABETS.search(other):
            raise CsvError(
                f"The file is not UTF-8, and may not be {WESTERN} either: {western[:40]!r} would "
                f"be {other[:40]!r} in {rival}. Set encoding to the file's encoding, or save the "
                "file as UTF-8."
            )
