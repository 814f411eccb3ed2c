"""A queue whose jobs let no other thread run, from their first moment."""

import ctypes
import threading

from django_plaxqueue import handler
from django_plaxqueue.worker.backlog import START_WITHIN

_everyone = threading.Barrier(3)


@handler("gil")
def hold_gil(job):
    ctypes.PyDLL(None).usleep(int((START_WITHIN + 0.1) * 1e6))


@handler("meeting")
def meet(job):
    """Three of these start three job threads."""
    _everyone.wait(60)
