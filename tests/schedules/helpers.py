from django_plaxqueue.client.schedules import run_due
from django_plaxqueue.models import Job
from django_plaxqueue.store import time_travel

HOUR = 3600


def tick(after=0, using="default"):
    """Let some seconds pass, and look at the schedules as a worker does."""
    time_travel.advance(using, after)
    return run_due(using)


def jobs(field="slot", using="default"):
    return list(Job.objects.using(using).order_by("id").values_list(field, flat=True))
