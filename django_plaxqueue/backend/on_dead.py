"""A task's `on_dead`: another task, which is enqueued with the same arguments."""

import json
import logging
from dataclasses import dataclass
from typing import Any

from django_plaxqueue.backend.framework import AnyTask
from django_plaxqueue.store.jobs.new_jobs import Row
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import bodies, messages, scalars

logger = logging.getLogger("django_plaxqueue")


@dataclass(frozen=True, slots=True)
class TaskCallback:
    """The worker's Callback for a task."""

    task: AnyTask
    #: A PlaxQueueBackend.
    backend: Any

    def address(self, dead: Address) -> Address:
        return dead._replace(queue=self.task.queue_name)

    def row(self, body: str) -> Row:
        try:
            call = json.loads(body)
            _, message, fields = self.backend.prepare_job(self.task, call["args"], call["kwargs"])
            row = messages.options(message) | {"body": bodies.encode(message.body, scalars.MAX_INT)}
        except Exception:  # A key function can raise anything.
            # Enqueue it anyway. If the same mistake fails its run, it is a dead job that can be replayed.
            logger.exception("The on_dead task %s is enqueued without its options.", self.task.module_path)
            return {"body": body, "task": self.task.module_path}
        return {**row, **fields}
