from django.core import mail
from django.test import TestCase

from blog.jobs import notify_subscribers
from blog.models import Subscriber
from jobkeel.django import app


class PublishingTest(TestCase):
    def test_subscribers_get_the_post(self):
        Subscriber.objects.create(email="reader@example.com")
        with app.fake() as queue:
            self.client.post("/posts", {"title": "Hello", "body": "A first post."})
            queue.assert_enqueued(notify_subscribers, times=1)
            queue.drain()
        self.assertEqual(
            [(m.subject, m.to) for m in mail.outbox], [("Hello", ["reader@example.com"])]
        )
