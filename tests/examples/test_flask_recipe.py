import sys

from tests.support.waiting import wait_until


def test_a_sign_up_is_welcomed_after_the_response(example):
    example.copy("flask_recipe.py")
    example.serve(
        sys.executable, "-m", "flask", "-A", "flask_recipe:site", "run", "-p", example.port
    )
    job = example.http("/accounts", {"name": "reader"})["job"]
    stored = example.stored()
    wait_until(lambda: stored.get(job).state == "ready")  # no worker is up to end its delay
    assert example.worker("--stop-when-empty", JOBKEEL_APP="flask_recipe").wait(60) == 0
    assert stored.get(job).result == "Welcome, reader!"
