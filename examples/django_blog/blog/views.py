from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.views.decorators.http import require_POST

from blog.jobs import notify_subscribers
from blog.models import Post, Subscriber


@require_POST
def subscribe(request):
    form = modelform_factory(Subscriber, fields=["email"])(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    return JsonResponse({"subscriber": form.save().pk}, status=201)


@require_POST
@transaction.atomic
def publish(request):
    form = modelform_factory(Post, fields=["title", "body"])(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    post = form.save()
    handle = notify_subscribers.enqueue(post)  # it commits with the post, or not at all
    return JsonResponse({"post": post.pk, "job": handle.id}, status=201)
