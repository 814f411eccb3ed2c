import subprocess
import sys
import textwrap

from django.db import connection

from django_plaxqueue import Message
from django_plaxqueue.models import Job


def rows(primitive):
    """Every column of a primitive's jobs, by id."""
    return list(Job.objects.filter(primitive_id=primitive.id).order_by("id").values())


def fill(primitive):
    """Jobs in every state, in two queues. Returns the leased one."""
    mail, reports = primitive.queue("mail"), primitive.queue("reports")
    mail.send_batch(
        [Message("done", idempotency_key="a"), Message("dead"), Message("leased", dedupe_key="b")]
    )
    done, dead, leased = mail.receive(3)
    done.ack({"sent": True})
    dead.dead_letter("no such address")
    mail.send({"z": 1e22, "a": "\u0000"}, priority=-100, meta={"tenant": 7}, max_attempts=None)
    mail.send(None, delay="1h", priority=100)
    reports.send_batch(Message(n, concurrency_key="account") for n in range(2))
    reports.send_rows([{**reports.to_row(Message({})), "task": "shop.tasks.report", "lease": 90.0}])
    return leased


def drained(queue):
    """The bodies that a queue delivers, in order."""
    return [job.body for batch in iter(queue.take, []) for job in batch]


def waiting_for_locks():
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT count(*) FROM pg_stat_activity "
            "WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )
        return cursor.fetchone()[0]


def start_script(code, env):
    """Run code in another process of the site, with the package's public names imported."""
    setup = (
        "import django; django.setup(); from django_plaxqueue import *; from django_plaxqueue import errors"
    )
    return subprocess.Popen(
        [sys.executable, "-c", f"{setup}\n{textwrap.dedent(code)}"],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
