import sys

MANAGE = (sys.executable, "manage.py")


def test_publishing_a_post_mails_every_subscriber(example):
    example.copy("django_blog")
    assert example.start(*MANAGE, "migrate").wait(60) == 0
    example.serve(*MANAGE, "runserver", "--noreload", example.port)
    for name in ("first", "second"):
        example.http("/subscribers", {"email": f"{name}@example.com"})
    example.http("/posts", {"title": "Hello", "body": "World"}, request_id="publishing")
    worker = example.start(*MANAGE, "jobkeel", "work", "--processes", 1, "--stop-when-empty")
    assert worker.wait(60) == 0
    assert worker.output.count("Subject: Hello") == 2
    assert "To: second@example.com" in worker.output
    jobs = example.stored().jobs()
    assert [(job.state, job.correlation_id) for job in jobs] == [("succeeded", "publishing")] * 3


def test_its_own_test_passes(example):
    example.copy("django_blog")
    run = example.start(*MANAGE, "test")
    assert run.wait(60) == 0
    assert "Ran 1 test" in run.output
    assert not (example.folder / ".jobkeel").exists()
