"""Requests to the views of urls.py, under WSGI and ASGI."""

import asyncio

from django.test import AsyncClient, Client

from jobkeel.django import app

for get in (Client().get, lambda *a, **k: asyncio.run(AsyncClient().get(*a, **k))):
    for url in ("/plain", "/concurrent"):
        response = get(url, headers={"X-Request-ID": "r1"})
        job = app.get(response.json()["id"])
        assert (response.json()["state"], job.state) == ("scheduled", "ready")
        assert response["X-Request-ID"] == job.correlation_id == "r1"
