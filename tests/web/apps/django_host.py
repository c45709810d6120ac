"""A Django project in one file, with the dashboard under a path. Its argument is wsgi or asgi."""

import sys

import django
from django.conf import settings
from django.http import HttpResponseRedirect
from django.urls import include, path

from jobkeel.web import Caller, server
from jobkeel.web.django import urls

settings.configure(
    INSTALLED_APPS=["jobkeel.django"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="test",
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "site.db",
            "ATOMIC_REQUESTS": True,
        }
    },
    MIDDLEWARE=[
        f"{__name__}.read_the_form",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
)
django.setup()
from jobkeel.django import app  # noqa: E402 (it reads the settings)


def read_the_form(get_response):
    """As an audit log does. Under /ops/jobs/api it leaves the body unread."""

    def middleware(request):
        if "/api/" not in request.path:
            request.POST.get("action")
        return get_response(request)

    return middleware


def authorize(request):
    if "user" not in request.COOKIES:
        return HttpResponseRedirect("/sign-in")
    verdicts = {"admin": True, "auditor": Caller("auditor", read_only=True)}
    return verdicts.get(request.COOKIES["user"])


urlpatterns = [path("ops/jobs/", include(urls(app, authorize=authorize)))]

if sys.argv[1] == "wsgi":
    from wsgiref.simple_server import make_server

    from django.core.wsgi import get_wsgi_application

    site = make_server("127.0.0.1", 0, get_wsgi_application())
    print(f"http://127.0.0.1:{site.server_port}", flush=True)
    site.serve_forever()
else:
    from django.core.asgi import get_asgi_application

    listener = server.listen("127.0.0.1", 0)
    print(server.address(listener), flush=True)
    server.server(get_asgi_application()).run([listener])
