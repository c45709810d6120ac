import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_every_test_that_the_page_names_exists():
    links = re.findall(r"\[([^]]+)]\(([^)]+\.py)\)", (TESTS / "README.md").read_text())
    missing = [
        (words, path)
        for words, path in links
        if f"def test_{words.replace(' ', '_')}(" not in (TESTS / path).read_text()
    ]
    assert links
    assert missing == []
