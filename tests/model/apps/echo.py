from datetime import datetime
from decimal import Decimal
from uuid import UUID

from jobkeel import App

app = App()
All = tuple[UUID, Decimal, datetime, bytes, tuple[int, ...], dict[int, str], int, str, float]


@app.job
def echo(values: All) -> tuple[All, str]:
    return values, repr(values)
