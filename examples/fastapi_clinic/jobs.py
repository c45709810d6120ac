from calendar import monthrange
from datetime import date

from database import Report, Session, Visit
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from jobkeel import App, Depends, current
from jobkeel.sqlalchemy import install, job_session

app = App()
install(app, Session)


@app.job(timeout=300, on_missing="skip")
async def monthly_report(report: Report, *, session: AsyncSession = Depends(job_session)) -> None:
    days = monthrange(report.year, report.month)[1]
    departments = {}
    for day in range(1, days + 1):
        totals = await session.execute(
            select(Visit.department, func.count(), func.sum(Visit.fee_cents))
            .where(Visit.day == date(report.year, report.month, day))
            .group_by(Visit.department)
        )
        for department, visits, fees in totals:
            line = departments.setdefault(department, {"visits": 0, "fee_cents": 0})
            line["visits"] += visits
            line["fee_cents"] += fees
        current().progress(day / days, f"day {day} of {days}")
    report.departments = departments
    await session.commit()
