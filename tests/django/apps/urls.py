"""Views that enqueue after the response."""

from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from shop.jobs import bill


def plain(request):
    with transaction.atomic():
        handle = bill.bind(1).after_response()
    return JsonResponse({"id": handle.id, "state": handle.info().state})


async def concurrent(request):
    handle = await bill.bind(2).aafter_response()
    return JsonResponse({"id": handle.id, "state": (await handle.ainfo()).state})


urlpatterns = [path("plain", plain), path("concurrent", concurrent)]
