"""Ending the programs that the jobs of a crashed process had started.

They would otherwise go on beside the job's next run. Their parent is gone, so they are found by a
variable that they inherit from it.
"""

import os
from contextlib import suppress
from dataclasses import replace

from django_plaxqueue.worker.launch import Launcher

_VARIABLE = "PLAXQUEUE_PROCESS"


def labelled(launcher: Launcher, label: str) -> Launcher:
    return replace(launcher, environment=launcher.environment | {_VARIABLE: label})


def kill_labelled(label: str) -> None:
    """A program that has left the worker's process group was meant to outlast its job, and is spared."""
    import psutil  # Here, since few workers ever need it.

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) == os.getpgrp() and process.environ().get(_VARIABLE) == label:
                process.kill()
