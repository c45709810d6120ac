"""Phrases that messages, the log, the command line and the dashboard share."""

import sys


def command(words: str) -> str:
    """What to type for one of jobkeel's commands. In a Django project, manage.py finds the App."""
    is_django = "jobkeel.django.apps" in sys.modules
    return f"manage.py jobkeel {words}" if is_django else f"jobkeel {words}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def printable(text: str) -> str:
    """Users' text, with nothing in it that a terminal would act on."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
