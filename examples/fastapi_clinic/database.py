import os
from datetime import date

from sqlalchemy import JSON
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

engine = create_async_engine(os.environ.get("CLINIC_DATABASE", "sqlite+aiosqlite:///clinic.db"))
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Visit(Base):
    __tablename__ = "visits"
    id: Mapped[int] = mapped_column(primary_key=True)
    department: Mapped[str]
    day: Mapped[date] = mapped_column(index=True)
    fee_cents: Mapped[int]


class Report(Base):
    __tablename__ = "reports"
    id: Mapped[int] = mapped_column(primary_key=True)
    year: Mapped[int]
    month: Mapped[int]
    job_id: Mapped[str | None]
    departments: Mapped[dict | None] = mapped_column(JSON)
