from contextlib import asynccontextmanager, suppress
from datetime import date
from typing import Annotated

from database import Base, Report, Session, Visit, engine
from fastapi import FastAPI, HTTPException, Path
from jobs import app, monthly_report
from pydantic import BaseModel, NonNegativeInt

from jobkeel import JobNotFound
from jobkeel.middleware import ASGIMiddleware


@asynccontextmanager
async def lifespan(api):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


api = FastAPI(title="Clinic", lifespan=lifespan)
api.add_middleware(ASGIMiddleware)


class NewVisit(BaseModel):
    department: str
    day: date
    fee_cents: NonNegativeInt


@api.post("/visits", status_code=201)
async def add_visit(visit: NewVisit) -> None:
    async with Session.begin() as session:
        session.add(Visit(**visit.model_dump()))


@api.post("/reports/{year}/{month}", status_code=202)
async def order_report(
    year: Annotated[int, Path(ge=2000, le=2999)], month: Annotated[int, Path(ge=1, le=12)]
):
    async with Session.begin() as session:
        session.add(report := Report(year=year, month=month))
        await session.flush()
        handle = await monthly_report.aenqueue(report)  # it commits with the report
        report.job_id = handle.id
    return {"report": report.id, "job": handle.id}


@api.get("/reports/{report_id}")
async def show_report(report_id: int):
    async with Session() as session:
        report = await session.get(Report, report_id)
    if report is None:
        raise HTTPException(404)
    answer = {"departments": report.departments}
    with suppress(JobNotFound):  # a finished job is kept for three days
        job = await app.aget(report.job_id)
        answer |= {"state": job.state, "progress": job.progress, "doing": job.progress_message}
    return answer
