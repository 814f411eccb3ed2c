"""Handlers that only real workers import."""

import os
import random
import signal
import time

from django.contrib.auth.models import Group

from django_plaxqueue import handler
from django_plaxqueue.store.jobs import insert
from tests.events import tasks  # noqa: F401
from tests.worker.journal import Journal

journal = Journal(os.environ["JOURNAL"])


@handler("charges", on_dead="refunds")
def charge(job):
    if job.body == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    raise ValueError("declined")


@handler("refunds")
def refund(job):
    journal.note("refund", body=job.body, cause=job.meta["cause"])


@handler("search", backoff=lambda attempt: "5ms")
def reindex(job):
    doc = job.body["doc"]
    journal.note("start", doc=doc, id=job.id)
    seen = Group.objects.get(pk=doc).name
    time.sleep(0.01)
    luck = random.random()
    journal.note("end", doc=doc, id=job.id, seen=seen, edit=job.body["edit"], succeeds=luck >= 0.3)
    if luck < 0.15:
        raise OSError("try again")
    if luck < 0.3:
        job.snooze("5ms")


@handler("codes")
def send_code(job):
    journal.note("code", body=job.body)
    if job.body == "slow":
        time.sleep(0.45)


def _send_then_stall(*arguments, send=insert.send):
    """Stop between the insert of a callback and its commit."""
    sent = send(*arguments)
    journal.note("stalled")
    journal.wait_at("never")
    return sent


if journal.is_open("stall"):
    insert.send = _send_then_stall
