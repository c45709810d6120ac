"""Which failed jobs form a group: those of one name that raised the same error in one place.

A group is retried or deleted as one, so a wrong merge costs more than a wrong split. A part of
a message is therefore left out of the comparison only if it is likely to be an id or a measure.
"""

import re
from functools import lru_cache

from jobkeel.model.ids import digest
from jobkeel.model.records import ErrorRecord, Record

VARIES = "\N{HORIZONTAL ELLIPSIS}"
# These are compiled at the first failure, not at import.
_FRAME = r'File "(?:[^"\n]*[/\\])?([^"\n]*)", line (\d+), in (\S+)'
_TIME = r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?|\b\d\d?:\d\d:\d\d[\d.]*"
_WORD = r"\w+(?:[.@+-]\w+)*"
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_BEFORE_CODE = (
    r"(code|status|errno|error|sqlstate|result|(?<![a-z])(state|err|https?|smtp|exit|signal|reason|"
    r"response|rc|said|got|with|port|version))[\W_]*$"
)
# A colon after a noun brings an outcome, as in "cannot load the user: 404".
_BEFORE_ID = (
    r"(#|\w/|(\b|_)(id|pk|pid)[ =:'\"]*|(\b|_)(no|nr|order|user|customer|account|invoice|item|"
    r"product|row|record|line|column|char|position|offset|job|task|worker|ticket|document|file|"
    r"photo|image|tenant|shipment|report)[ ='\"]*)$"
)
_UNIT = r" ?(ms|s|secs?|seconds?|minutes?|bytes?|[kmg]i?b|rows?)\b"


def place_of(error: ErrorRecord) -> str:
    """Where it was raised. The folder is left out, as it may differ between hosts and deploys."""
    frame = re.compile(_FRAME).match(error.traceback, max(error.traceback.rfind('  File "'), 0) + 2)
    return "{}:{} in {}".format(*frame.groups()) if frame else ""


@lru_cache(maxsize=64)  # in an outage, most jobs fail with one of a few messages
def without_ids(message: str) -> str:
    timeless = re.sub(_TIME, VARIES, message)
    return re.sub(_WORD, lambda word: VARIES if _varies(word) else word[0], timeless)


def _varies(found: re.Match[str]) -> bool:
    if found[0].isalpha():
        return False
    word, start, end = found[0].lower(), found.start(), found.end()
    digits = sum(map(str.isdigit, word))
    if "@" in word or re.search(_UUID, word):
        return True
    if not digits:
        return False
    before, after = found.string[max(start - 24, 0) : start].lower(), found.string[end : end + 10]
    if re.fullmatch(_UNIT, word.lstrip("0123456789.")) or re.match(_UNIT, after.lower()):
        return True
    if re.search(_BEFORE_CODE, before) or re.search(_BEFORE_CODE, re.split(r"\d", word)[0]):
        return False
    if word.startswith("0x"):
        return before.endswith(" at ")  # an object's address
    if re.search(_BEFORE_ID, before) or re.search(_BEFORE_ID, word.rstrip("0123456789-_")):
        return not before.endswith("http/") and not re.fullmatch(r"v\d+", word)
    if word.isdigit():
        # A code tends to follow a product's name or a verb, or to stand in brackets.
        is_after_noun = re.search(r"\b[a-z]+(?<!ed) $", found.string[max(start - 24, 0) : start])
        return not before.endswith(("(", "[")) and digits >= (4 if is_after_noun else 6)
    if re.fullmatch(r"[A-Z]+\d{1,7}", found[0]):
        return False
    is_random = len(word) >= 8 and len(re.findall(r"\d[a-z]|[a-z]\d", word)) >= 3
    return digits >= 7 or is_random


def group_of(job: Record) -> str:
    if job.error is None or job.encrypted:
        return digest(job.name, job.error.type if job.error else "")
    return digest(job.name, job.error.type, place_of(job.error), without_ids(job.error.message))
