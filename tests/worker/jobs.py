"""Sending jobs made of steps (see site/steps.py), and seeing how they end."""

from collections import Counter

from django.contrib.auth.models import User
from django.db import connection

from django_plaxqueue import Message, get_queue
from django_plaxqueue.models import Job
from tests.waiting import wait_until

#: Long enough to be renewed in time on a loaded machine.
LEASE = 1.5
SHORT_LEASE = ("--lease", f"{LEASE}s")


def send(queue, *steps, **options):
    return get_queue(queue).send(steps, **options).id


def send_many(queue, count, *steps, **options):
    return [sent.id for sent in get_queue(queue).send_batch([Message(steps, **options)] * count)]


def job(id):
    return Job.objects.get(id=id)


def states(*ids):
    """How many of the jobs have each status and number of attempts."""
    return Counter(Job.objects.filter(id__in=ids).values_list("status", "attempts"))


def reaches(status, *ids):
    """Wait until the jobs have a status, and return the first."""
    jobs = Job.objects.filter(id__in=ids)
    try:
        wait_until(lambda: jobs.filter(status=status).count() == len(ids), 60)
    except AssertionError:
        others = jobs.exclude(status=status).values_list("id", "queue", "status", "attempts", "error_type")
        raise AssertionError(f"These are not {status}: {others}") from None
    return job(ids[0])


def written():
    """The id of the job behind each committed `write` step."""
    return sorted(map(int, User.objects.values_list("first_name", flat=True)))


def sql(text, *params):
    with connection.cursor() as cursor:
        cursor.execute(text, params or None)
        return cursor.fetchall() if cursor.description else None


OTHER_SESSIONS = """FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""

SLOW_WRITES = f"{OTHER_SESSIONS} AND state = 'active' AND query LIKE 'INSERT%pg_sleep%'"


def renewals(id, count):
    """Wait until a job's lease has been renewed so many times."""
    seen = set()
    wait_until(lambda: seen.add(job(id).lease_until) or len(seen) > count)
