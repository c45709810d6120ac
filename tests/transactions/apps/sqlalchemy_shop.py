"""Jobs for test_sqlalchemy.py."""

import os
import uuid

from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, object_session, sessionmaker

from jobkeel import App, Depends
from jobkeel.sqlalchemy import install, job_session

app = App()


engine = create_engine(os.environ["TEST_URL"])
async_engine = create_async_engine(os.environ["TEST_ASYNC_URL"])
Session, AsyncSession = sessionmaker(engine), async_sessionmaker(async_engine)
install(app, Session)
install(app, AsyncSession)


class Base(DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = f"{app.prefix}_sale"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str] = mapped_column(default="")


class Line(Base):
    __tablename__ = f"{app.prefix}_line"
    code: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)


@app.job
def bill(n: int) -> int:
    return n


@app.job(unique="{sale}")
def stamp(sale: Sale, *, session=Depends(job_session)) -> str:
    assert object_session(sale) is session
    with session.begin():
        sale.note += "!"
        bill.enqueue(sale.id)
    return sale.note


@app.job(on_missing="skip")
async def notes(sales: list[Sale], line: Line | None = None) -> list[str]:
    return [sale.note for sale in sales] + ([str(line.number)] if line else [])


@app.job
def backend_pid() -> int:
    with Session() as session:
        return session.scalar(text("SELECT pg_backend_pid()"))


@app.job
async def async_backend_pid() -> int:
    async with AsyncSession() as session:
        return await session.scalar(text("SELECT pg_backend_pid()"))
