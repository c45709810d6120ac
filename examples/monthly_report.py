"""A monthly report that is queued once, however often it is asked for.

jobkeel -A monthly_report work &
python monthly_report.py
"""

from datetime import timedelta

from jobkeel import App, current

app = App()
USERS = [7, 8, 9]


@app.job(unique="{user_id}:{year}-{month}", queue="reports")
def monthly_report(user_id: int, month: int, year: int) -> str:
    current().progress(0.5, "rendering")
    return f"report-{user_id}-{year}-{month:02}.pdf"


@app.job
def report_to_everyone() -> None:
    # The tick, and not the clock, names the month: it is right even if this runs weeks late.
    day = current().tick.replace(day=1) - timedelta(days=1)
    app.enqueue_many(monthly_report.bind(user_id, day.month, day.year) for user_id in USERS)


app.schedule("0 6 1 * *", report_to_everyone.bind(), tz="Europe/Madrid", missed="all")

if __name__ == "__main__":
    three_clicks = app.enqueue_many([monthly_report.bind(7, 6, 2026)] * 3)
    for handle in three_clicks:
        print("already queued:" if handle.duplicate else "queued:", handle.result(timeout=60))
