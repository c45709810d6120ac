import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import click
import pytest

from tests.chaos.cluster import SERVERS
from tests.soak.measuring import REMEMBERED
from tests.soak.run import SAMPLES, run
from tests.soak.verdict import judge_all

PERIODS = 6
STORES = [name for name in SERVERS if name != "sentinel"]


@click.command(context_settings={"show_default": True})
@click.option("--store", type=click.Choice(STORES), default="sqlite")
@click.option("--minutes", type=click.FloatRange(min=0.5), default=30.0)
@click.option("--rate", type=click.FloatRange(10, 300), default=80.0, help="Jobs a second, about.")
@click.option("--keep", type=click.FloatRange(min=1), default=10.0, help="Seconds, for every job.")
def main(store, minutes, rate, keep):
    """Run a steady workload on a private server, and say whether memory and storage level off."""
    folder = Path(tempfile.mkdtemp(prefix=f"jobkeel-soak-{store}-"))
    try:
        soak = run(store, folder, 60 * minutes, rate, keep)
    except pytest.skip.Exception as reason:
        shutil.rmtree(folder)
        raise click.ClickException(f"{store}: {reason}") from None
    problems = soak.problems
    if len(soak.samples) == SAMPLES:
        verdicts = judge_all(soak.samples)
        _report(soak, verdicts, minutes)
        growing = [each for each in verdicts if not each.levels_off]
        problems += [f"{v.name} grew from {v.before:,.1f} to {v.after:,.1f}" for v in growing]
    if problems:
        print(f"{store}: {'; '.join(problems)}. The logs are in {folder}")
        sys.exit(1)
    shutil.rmtree(folder)
    print(f"{store}: everything levels off, over {soak.runs[-1]:,} runs in {minutes:g} minutes")


def _report(soak, verdicts, minutes):
    ends = [minutes * (number + 1) / PERIODS for number in range(PERIODS)]
    print(f"{'The median, up to minute':26}" + "".join(f"{end:9.1f}" for end in ends))
    for verdict in verdicts:
        is_one_kind = verdict.name.endswith(" cells")
        if not (is_one_kind and verdict.levels_off):
            _row(verdict.name, soak.samples, "levels off" if verdict.levels_off else "GROWS")
    print("Remembered on purpose, and deleted by a timer:")
    for name, (_, hours) in REMEMBERED.items():
        _row(f"{name} cells", soak.remembered, f"for up to {hours} hours")
        _row(f"{name} KB", soak.remembered)
    _row("skipped steps", soak.remembered, "with their chains")
    _row("store KB", soak.remembered, "the whole store, with those")
    print(f"{soak.runs[-1] / minutes / 60:.0f} runs a second, in {len(soak.children)} children")


def _row(name, samples, remark=""):
    values, size = [sample.get(name, 0) for sample in samples], len(samples) // PERIODS
    digits = int(name.endswith("MB"))
    medians = (median(values[first : first + size]) for first in range(0, len(values), size))
    print(
        f"  {name:24}"
        + "".join(f"{each:9,.{digits}f}" for each in medians)
        + f"  {remark}".rstrip()
    )


main(prog_name="scripts/soak")
