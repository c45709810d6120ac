"""Compare csv-import with pandas, and show its peak memory as the file grows.

Run: python benchmarks/csv_import.py (needs the csv extra and pandas; Linux or macOS).
Exits with 1 when a target is missed.
"""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

from jobkeel.csv_import.statistics import summarize

ROWS = 150_000
ROUNDS = 15
TIME_TARGET = 1.0
MEMORY_TARGET = 1.25
CITIES = ("Lisbon", "São Paulo", "New York", "Zürich", '"Washington, DC"', "Osaka", "Nairobi", "")


def write_orders(path: Path, rows: int) -> None:
    generator = random.Random(1)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("id,day,customer,city,quantity,price\n")
        for number in range(1, rows + 1):
            day = date(2020, 1, 1) + timedelta(days=generator.randrange(2500))
            file.write(
                f"{number},{day},customer-{generator.randrange(50_000)},{generator.choice(CITIES)},"
                f"{generator.randrange(1, 500)},{generator.uniform(0, 5000):.2f}\n"
            )


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare_time(path: Path) -> float:
    # Imported here, so that the process that measures memory does not ask for it.
    import pandas

    actions = {
        "csv-import": lambda: summarize(lambda: path.open("rb")),
        # Without include="all", pandas describes only the three number columns.
        "pandas, the same columns": lambda: pandas.read_csv(path).describe(include="all"),
    }
    # Taking turns spreads other load evenly; the first round only warms up.
    rounds = [list(map(seconds, actions.values())) for _ in range(ROUNDS + 1)][1:]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    print(f"{ROWS:,} rows x 6 columns, median of {ROUNDS} rounds, pandas {pandas.__version__}")
    for name, median in zip(actions, medians, strict=True):
        print(f"  {name:30}{median * 1000:5.0f} ms   csv-import takes {medians[0] / median:.2f}x")
    print(f"  Target: under {TIME_TARGET}x the time of pandas")
    return medians[0] / medians[1]


def peak_memory(path: Path) -> int:
    peak = int(subprocess.check_output([sys.executable, __file__, str(path)]))
    print(f"  {path.stat().st_size / 2**20:5.1f} MiB file: {peak / 2**20:4.0f} MiB")
    return peak


def report_own_peak(path: Path) -> None:
    summarize(lambda: path.open("rb"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(peak if sys.platform == "darwin" else peak * 1024)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        write_orders(small, ROWS)
        write_orders(large, 10 * ROWS)
        # Memory first: a child's peak starts from that of its parent, which pandas would raise.
        print("Peak resident memory of a fresh process")
        small_peak, large_peak = peak_memory(small), peak_memory(large)
        ratio = compare_time(small)
    return int(ratio >= TIME_TARGET or large_peak > MEMORY_TARGET * small_peak)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        report_own_peak(Path(sys.argv[1]))
    else:
        sys.exit(main())
