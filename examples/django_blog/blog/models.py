from django.db import models


class Subscriber(models.Model):
    email = models.EmailField(unique=True)


class Post(models.Model):
    title = models.CharField(max_length=200)
    body = models.TextField()
