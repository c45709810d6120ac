from contextvars import ContextVar
from decimal import Decimal

from jobkeel import App, Concurrency

app = App()
tenant: ContextVar[str] = ContextVar("tenant")
app.carry(tenant)


@app.job(encrypt=True, limits=[Concurrency("cards:{tenant}")])
def charge(card: str) -> str:
    return f"{tenant.get()} paid with {card.strip()}"


@app.job(unique=True)
def report(price: Decimal, copies: int = 1) -> str:
    return str(price * copies)


@app.job(encrypt=True, unique=lambda card: 1 / 0, tries=1)
def refund(card: str) -> None:
    pass
