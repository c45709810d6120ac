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
