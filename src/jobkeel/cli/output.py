"""Printing for people and for programs. rich is slow to load, so only tables load it."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import click
import msgspec

from jobkeel.wording import printable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
log_format_option = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True
)

STATE_STYLES = {"running": "cyan", "succeeded": "green", "failed": "red", "waiting": "yellow"}
LONGEST_UNBROKEN = 40
REFRESH = 0.5


class Styled(NamedTuple):
    text: str
    style: str


def say(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def banner(title: str, facts: dict[str, str]) -> None:
    click.secho(title, bold=True)
    for name, fact in facts.items():
        click.echo(f"  {click.style(f'{name:<10}', dim=True)} {fact}")


def print_json(value: object) -> None:
    # ASCII, as other encoders leave in some characters that a terminal acts on.
    click.echo(json.dumps(msgspec.to_builtins(value)).replace("\x7f", r"\u007f"))


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def relative(moment: datetime | None) -> str:
    if moment is None:
        return ""
    seconds = time.time() - moment.timestamp()
    return f"{span(seconds)} ago" if seconds > -1 else f"in {span(-seconds)}"


def local_time(moment: datetime | None) -> str:
    return "" if moment is None else f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def until(end: datetime | None) -> str:
    return "" if end is None else f" until {local_time(end)}"


def state_cell(state: str) -> Styled:
    return Styled(state, STATE_STYLES.get(state, ""))


def plain(value: object) -> "Text":
    """A value as literal text, with no markup for rich and no control codes for a terminal."""
    from rich.text import Text

    if isinstance(value, Styled):
        return Text(printable(value.text), value.style)
    return Text(f"{value:,}" if isinstance(value, int) else printable(str(value or "")))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> "RenderableType":
    """A header that starts with ">" aligns right. One that ends with "~" may wrap its cells."""
    from rich.table import Table

    cells = [list(map(plain, row)) for row in rows]
    made = Table(box=None, pad_edge=False, header_style="bold")
    for number, header in enumerate(headers):
        widest = max((row[number].cell_len for row in cells), default=0)
        made.add_column(
            header.strip(">~"),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.endswith("~") and widest <= LONGEST_UNBROKEN,
            overflow="fold",
        )
    made.show_header = any(header.strip(">~") for header in headers)
    for row in cells:
        made.add_row(*row)
    return made


def console(*, err: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if err else sys.stdout
    # A pipe has no width, and its reader wants each row on one line.
    return Console(file=stream, width=None if stream.isatty() else 100_000, highlight=False)


def draw(*parts: "RenderableType") -> None:
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def watch(frame: Callable[[], tuple["RenderableType", bool]]) -> None:
    """Redraw until a frame says that it is the last, or the user interrupts."""
    from rich.live import Live

    screen = console()
    with suppress(KeyboardInterrupt), Live(console=screen, auto_refresh=False) as live:
        while True:
            picture, is_last = frame()
            if screen.is_terminal:
                live.update(picture, refresh=True)
            else:
                draw(picture, " ")
            if is_last:
                return
            time.sleep(REFRESH if screen.is_terminal else 4 * REFRESH)
