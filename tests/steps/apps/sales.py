"""Steps that take an SQLAlchemy model."""

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from jobkeel import App, Depends, current
from jobkeel.sqlalchemy import install, job_session
from tests.support.marks import folder

app = App()
engine = create_engine(f"sqlite:///{folder()}/shop.db")
Session = sessionmaker(engine)
install(app, Session)


class Base(DeclarativeBase):
    pass


class Sale(Base):
    __tablename__ = "sales"
    id: Mapped[int] = mapped_column(primary_key=True)
    note: Mapped[str] = mapped_column(default="")


@app.step(key="{sale}")
def stamp(sale: Sale, *, session=Depends(job_session)) -> str:
    sale.note += "!"
    session.commit()
    return sale.note


@app.job
def settle(sale: Sale) -> list[str]:
    stamped = stamp(sale)
    current().sleep(0.01)
    return [stamped, sale.note]
