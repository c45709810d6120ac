"""Jobs that commit with data. TEST_INSTALL_ON names a database for SQLAlchemy's sessions."""

import os

from jobkeel import App
from tests.support.marks import mark

app = App()


@app.job
def bill(n: int) -> int:
    mark("run", n=n)
    return n


@app.job(unique=True)
def once(n: int) -> int:
    return n


if url := os.environ.get("TEST_INSTALL_ON"):
    from sqlalchemy import create_engine
    from sqlalchemy.orm import sessionmaker

    from jobkeel.sqlalchemy import install

    install(app, sessionmaker(create_engine(url)))
