"""The usual queues, with a note of each message that gives an isolated process work."""

from django_plaxqueue.worker.isolation import IsolatedProcess
from tests.worker.site.queues import journal

_run = IsolatedProcess.run


def _noted(process, handover):
    journal.note("handover", ids=[attempt.id for run in handover.runs for attempt in run])
    return _run(process, handover)


IsolatedProcess.run = _noted
