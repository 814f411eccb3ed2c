from django.db import models


class Row(models.Model):
    """What a job of the `orm` workload inserts."""

    n = models.IntegerField()
    pad = models.TextField()
