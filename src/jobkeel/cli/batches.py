"""The `batches` command."""

import time
from typing import TYPE_CHECKING

import click

from jobkeel.cli import output
from jobkeel.cli.choosing import full_batch_id, limit_option
from jobkeel.cli.output import Styled, json_option, say, table
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.handles.info import BatchInfo
from jobkeel.model.changes import NO_LIMIT

if TYPE_CHECKING:
    from rich.console import RenderableType

BAR_WIDTH = 10


@click.command()
@click.argument("batch_id", metavar="[ID]", required=False)
@click.option("--watch", is_flag=True, help="Follow them until they finish; exit 1 if one broke.")
@limit_option
@json_option
@pass_invocation
def batches(
    invocation: Invocation, batch_id: str | None, watch: bool, limit: int, as_json: bool
) -> None:
    """List batches, with their progress."""
    app = invocation.app
    if batch_id is not None:
        found = [app.get_batch(full_batch_id(app, batch_id))]
    elif watch:
        found = [batch for batch in app.batches(NO_LIMIT) if not batch.finished][: limit or None]
    else:
        found = app.batches(limit or NO_LIMIT)

    def refresh() -> bool:
        found[:] = [batch if batch.finished else app.get_batch(batch.id) for batch in found]
        return all(batch.finished for batch in found)

    def frame() -> tuple["RenderableType", bool]:
        is_over = refresh()
        return _batch_table(found), is_over

    if as_json:
        while watch and not refresh():
            time.sleep(output.REFRESH)
        shown = [batch.to_dict() for batch in found]
        output.print_json(shown if batch_id is None else shown[0])
    elif not found:
        say("No unfinished batches." if watch else "No batches.")
    elif watch:
        output.watch(frame)
    else:
        output.draw(_batch_table(found))
    if watch and any(batch.failed or batch.cancelled or not batch.finished for batch in found):
        raise click.exceptions.Exit(1)


def _batch_table(found: list[BatchInfo]) -> "RenderableType":
    marks = "█░" if output.console().encoding.startswith("utf") else "#-"
    rows = []
    for batch in found:
        full = int(batch.progress * BAR_WIDTH)
        bar = f"{marks[0] * full}{marks[1] * (BAR_WIDTH - full)} {int(batch.progress * 100):>3}%"
        ended = f"{batch.total - batch.pending:,}/{batch.total:,}"
        state = _state_cell(batch)
        rows.append((batch.id, batch.name, Styled(bar, state.style), ended, state))
    return table(["ID", "Name~", "Progress", ">Ended", "State"], rows)


def _state_cell(batch: BatchInfo) -> Styled:
    if batch.failed:
        return Styled(f"{batch.failed:,} failed", "red")
    if batch.was_cancelled or (batch.finished and batch.cancelled):
        return Styled("cancelled", "yellow")
    return Styled("finished", "green") if batch.finished else Styled("pending", "cyan")
