"""500 invoices as a batch, with live progress and a summary once all are written.

jobkeel -A invoices_batch work &
python invoices_batch.py
"""

import time
from decimal import Decimal
from pathlib import Path

from jobkeel import App, current

app = App()
FOLDER = Path(__file__).parent / "invoices"


@app.job
def write_invoice(customer: int, amount: Decimal) -> None:
    # The same customer gives the same file, so a rerun after a crash does no harm.
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{customer:04}.txt").write_text(f"Customer {customer} owes {amount} EUR\n")


@app.job
def write_summary() -> None:
    (FOLDER / "summary.txt").write_text(f"{current().batch.succeeded} invoices\n")


@app.job
def alert() -> None:
    failed = current().failure
    print(f"No invoice for customer {failed.args['customer']}: {failed.error}")


if __name__ == "__main__":
    batch = app.batch(
        (write_invoice.bind(customer, Decimal("9.90") * customer) for customer in range(1, 501)),
        name="Monthly invoices",
        then=write_summary.bind(),
        catch=alert.bind(),
    ).enqueue()
    while not (info := batch.info()).finished:
        print(f"{info.progress:4.0%}", end="\r", flush=True)
        time.sleep(0.2)
    print(f"{info.succeeded} of {info.total} invoices written to {FOLDER}")
    if info.failed:
        print(f"Mend the cause, then run: jobkeel -A invoices_batch retry --batch {batch.id}")
