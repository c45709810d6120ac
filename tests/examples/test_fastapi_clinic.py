import sys


def test_a_monthly_report_is_built_with_progress(example):
    example.copy("fastapi_clinic")
    example.serve(sys.executable, "-m", "uvicorn", "web:api", "--port", example.port)
    for day, fee in (("2026-06-01", 4500), ("2026-06-30", 500), ("2026-07-01", 9)):
        example.http("/visits", body={"department": "dental", "day": day, "fee_cents": fee})
    ordered = example.http("/reports/2026/6", form={}, request_id="ordering")
    assert example.http(f"/reports/{ordered['report']}")["state"] == "ready"
    assert example.worker("--stop-when-empty", JOBKEEL_APP="jobs").wait(60) == 0
    assert example.http(f"/reports/{ordered['report']}") == {
        "state": "succeeded",
        "progress": 1.0,
        "doing": "day 30 of 30",
        "departments": {"dental": {"visits": 2, "fee_cents": 5000}},
    }
    assert example.stored().get(ordered["job"]).correlation_id == "ordering"
