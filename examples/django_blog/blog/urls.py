from django.urls import path

from blog import views

urlpatterns = [path("subscribers", views.subscribe), path("posts", views.publish)]
