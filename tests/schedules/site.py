"""What the tests' workers import: the schedules in SCHEDULES, and perhaps a death at the tick."""

import json
import os
import signal
from contextlib import suppress

from django_plaxqueue import schedule
from django_plaxqueue.store import schedules as store

for name, body in json.loads(os.environ["SCHEDULES"]).items():
    schedule(name, every="200ms", queue=name, body=body, missed="all")


def advance_and_die(*args, advance=store.advance):
    """Whoever removes the file is killed with the job sent and the schedule moved on, before the commit."""
    advance(*args)
    with suppress(FileNotFoundError):
        os.remove(os.environ["DIE_IF"])
        os.kill(os.getpid(), signal.SIGKILL)


if "DIE_IF" in os.environ:
    store.advance = advance_and_die
