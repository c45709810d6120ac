"""The shop's models."""

import uuid

from django.conf import settings
from django.db import models


class Sale(models.Model):
    note = models.CharField(max_length=20, default="")

    class Meta:
        db_table = settings.JOBKEEL["PREFIX"] + "_sale"


class Line(models.Model):
    pk = models.CompositePrimaryKey("code", "number")
    code = models.UUIDField(default=uuid.uuid4)
    number = models.IntegerField()

    class Meta:
        db_table = settings.JOBKEEL["PREFIX"] + "_line"
