from django.core.mail import send_mail

from blog.models import Post, Subscriber
from jobkeel import Rate
from jobkeel.django import app


@app.job(on_missing="skip")
def notify_subscribers(post: Post) -> None:
    """One job for each mail, so that a refused address is retried alone."""
    mails = [mail_post.bind(post, subscriber) for subscriber in Subscriber.objects.all()]
    # With an id, a second run of this job stores no second batch.
    app.batch(mails, name=post.title).enqueue(id=f"post-{post.pk}")


@app.job(on_missing="skip", tries=5, limits=[Rate("mail", 600, per=60)])
def mail_post(post: Post, subscriber: Subscriber) -> None:
    send_mail(post.title, post.body, "blog@example.com", [subscriber.email])
