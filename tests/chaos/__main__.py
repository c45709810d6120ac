import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click
import pytest

from tests.chaos.cluster import SERVERS
from tests.chaos.faults import WEIGHTS
from tests.chaos.run import Settings, run

SHOWN = 5  # violations of each rule


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Decides the workload and the order of faults.")
@click.option("--seconds", type=click.FloatRange(min=1), default=20.0, help="For each store.")
@click.option(
    "--store",
    "stores",
    type=click.Choice(list(SERVERS)),
    multiple=True,
    help="May be repeated. [default: each one that is installed]",
)
@click.option("--jobs", default=0, help="Go on until each store has had this many jobs.")
@click.option("--faults", default=0, help="Go on until each store has had this many faults.")
@click.option("--workers", type=click.IntRange(2, 32), default=4)
@click.option("--hosts", is_flag=True, help="Workers in network namespaces. Needs root.")
@click.option(
    "--latency",
    type=click.FloatRange(0, 100),
    default=0.0,
    help="Milliseconds between each worker and its servers. SQLite has no server.",
)
@click.option("--only", type=click.Choice(list(WEIGHTS)), multiple=True, help="Kinds of fault.")
@click.option(
    "--sabotage", type=click.Choice(["token", "renewal", "journal"]), help="Break a safeguard."
)
def main(stores, only, **options):
    """Run a mixed workload under real faults, on private servers, and check the outcome."""
    settings = Settings(only=only or None, **options)
    if settings.hosts and settings.latency:
        raise click.UsageError("--latency does not work with --hosts, whose workers have no proxy.")
    if "sentinel" in stores and settings.latency:
        raise click.UsageError("--latency does not work with sentinel, which has no proxy.")
    loopback_only = ("sqlite", "sentinel", "rabbitmq")
    possible = [name for name in SERVERS if not settings.hosts or name not in loopback_only]
    if wrong := set(stores) - set(possible):
        raise click.UsageError(f"--hosts does not work with {min(wrong)}.")
    results = [result for store in stores or possible if (result := _run(store, settings, stores))]
    if not results:
        raise click.ClickException("No store could be used.")
    violations = sum(len(result.violations) for result in results)
    jobs, faults = sum(r.jobs for r in results), sum(len(r.faults) for r in results)
    print(f"{jobs} jobs, {faults} faults, {violations} violations")
    sys.exit(1 if violations else 0)


def _run(store, settings, asked_for):
    folder = Path(tempfile.mkdtemp(prefix=f"jobkeel-chaos-{store}-"))
    try:
        result = run(store, settings, folder)
    except pytest.skip.Exception as reason:
        shutil.rmtree(folder)
        if asked_for:
            raise click.ClickException(f"{store}: {reason}") from None
        print(f"{store}: skipped, as {reason}")
        return None
    kinds = Counter(fault.kind for fault in result.faults)
    print(
        f"{store}: {result.jobs} jobs, {kinds.total()} faults, {result.mishaps} runs lost or cut "
        f"short, {len(result.violations)} violations, in {sum(result.phases.values()):.0f} s"
    )
    print(
        "  " + ", ".join(f"{seconds:.0f} s to {phase}" for phase, seconds in result.phases.items())
    )
    if result.cases:
        print("  cases: " + ", ".join(f"{n} {kind}" for kind, n in sorted(result.cases.items())))
    print("  " + ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()), flush=True)
    if result.undone_jobs:
        print(
            f"  Redis lost writes to {result.undone_jobs} jobs in failovers, which explains "
            f"{result.excused} more findings"
        )
    seen = Counter()
    for violation in result.violations:
        seen[rule := violation.partition(":")[0]] += 1
        if seen[rule] <= SHOWN:
            print(f"  {violation}")
    if result.violations:
        print(f"  By rule: {dict(seen)}. The journal, the faults and the logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return result


main(prog_name="scripts/chaos")
