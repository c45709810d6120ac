"""A result's `read_as`, in words."""

from typing import Any

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
MOST_LINES_SHOWN = 10


def how_read(read_as: dict[str, Any]) -> str:
    delimiter, header = read_as["delimiter"], read_as["header_line"]
    first, last = read_as["first_line"], read_as["last_line"]
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    text = (
        f"Read as {read_as['encoding']}, split at each {DELIMITERS.get(delimiter, delimiter)}, "
        f"with {f'the header on line {header}' if header else 'no header'} "
        f"and {f'data on {lines}' if last else 'no data'}."
    )
    if totals := read_as.get("total_lines"):
        shown = ", ".join(map(str, totals[:MOST_LINES_SHOWN]))
        more = " and more" if len(totals) > MOST_LINES_SHOWN else ""
        text += f" Left out as totals: line{'s' * (len(totals) > 1)} {shown}{more}."
    return text
