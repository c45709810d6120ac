"""Mail to 30 subscribers, behind the provider's rate limit and a breaker for its outages.

jobkeel -A subscriber_mail work &
python subscriber_mail.py

For an outage, make a file named provider-is-down beside this one. Three failures open the
breaker; after that the mails wait, and only one at a time tries. Delete the file and all go out.
"""

from datetime import timedelta
from pathlib import Path

from jobkeel import App, Breaker, Rate

app = App()
HERE = Path(__file__).parent


@app.job(
    limits=[Rate("mailer", 10, per=1), Breaker("mailer", failures=3, cooldown=5)],
    retry_for=timedelta(hours=6),
    queue="mail",
)
def send_mail(address: str, subject: str) -> None:
    if (HERE / "provider-is-down").exists():
        raise ConnectionError("the mail provider does not answer")
    with (HERE / "sent.txt").open("a") as sent:
        sent.write(f"{address}: {subject}\n")


def announce(subject: str):
    mails = (send_mail.bind(f"reader{number}@example.com", subject) for number in range(30))
    return app.batch(mails, name=subject).enqueue()


if __name__ == "__main__":
    info = announce("A new post").wait()
    print(f"Sent {info.succeeded} of {info.total} mails")
