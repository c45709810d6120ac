"""Pay, invoice, email: a chain in which each step gets the result of the one before.

jobkeel -A order_chain work &
python order_chain.py
"""

from dataclasses import dataclass
from decimal import Decimal

from jobkeel import App, Fail, JobFailed, current

app = App()


@dataclass
class Sale:
    number: int
    email: str
    amount: Decimal


@dataclass
class Payment:
    reference: str
    amount: Decimal


@app.job(tries=5, backoff=[10, 60, 300])
def pay(sale: Sale) -> Payment:
    if sale.amount > 1000:
        raise Fail("the card was declined")
    # Give the provider current().id as its idempotency key, so that a rerun charges nothing.
    return Payment(f"PAY-{sale.number}", sale.amount)


@app.job
def invoice(sale: Sale) -> str:
    payment: Payment = current().previous
    return f"invoice {sale.number} ({payment.amount} EUR, {payment.reference})"


@app.job
def email(sale: Sale) -> str:
    return f"Sent {current().previous} to {sale.email}"


@app.job
def alert(sale: Sale) -> None:
    print(f"Sale {sale.number} needs attention: {current().failure.error}")


def check_out(sale: Sale):
    steps = pay.bind(sale), invoice.bind(sale), email.bind(sale)
    return app.chain(*steps, catch=alert.bind(sale)).enqueue()


if __name__ == "__main__":
    for number, amount in [(1, "49.90"), (2, "4990.00")]:
        chain = check_out(Sale(number, "buyer@example.com", Decimal(amount)))
        try:
            print(chain.result(timeout=60))
        except JobFailed as failed:
            print(f"{failed.info.error}. Steps: {', '.join(step.state for step in chain.jobs())}")
