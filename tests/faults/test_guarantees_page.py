import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_every_test_that_the_page_names_exists():
    links = re.findall(r"\[([^]]+)]\((\.\./tests/[^)]+)\)", (DOCS / "guarantees.md").read_text())
    missing = [
        (words, path)
        for words, path in links
        if f"def test_{words.replace(' ', '_')}(" not in (DOCS / path).read_text()
    ]
    assert links
    assert missing == []
