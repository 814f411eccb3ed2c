"""What any worker or drain does for jobs that nobody is running: expiry, and the callbacks of dead jobs."""

import json
import math
from typing import NamedTuple

from django_plaxqueue.errors import Paused
from django_plaxqueue.store.db.connections import is_outage
from django_plaxqueue.store.db.database import transaction
from django_plaxqueue.store.jobs import expiry, follow_ups, insert, on_dead, read
from django_plaxqueue.store.jobs.on_dead import Death
from django_plaxqueue.store.statements import Address, acting_as
from django_plaxqueue.values import bodies, result_ids, scalars
from django_plaxqueue.worker import reporting
from django_plaxqueue.worker.handlers import Callback, Handler
from django_plaxqueue.worker.routes import EVERY, Routes

#: How many characters of the error `meta["cause"]` keeps. The dead job has all of it.
CAUSE_ERROR = 2000
#: When to look again at an overdue job that another transaction has locked.
LOCKED_WAIT = 1.0


class Round(NamedTuple):
    #: Whether it ended or sent any job.
    changed: bool
    #: Whether more may be left.
    more: bool
    #: Seconds until the next job expires.
    wait: float


class FollowUps:
    def __init__(self, routes: Routes) -> None:
        # Knowing a job's code is enough: the worker need not serve its queue.
        scope = (routes.group or EVERY, routes.primitive) if routes.scoped else (None, None)
        self._routes = Routes(routes.using, routes.tasks, (), *scope)

    def run(self) -> Round:
        """Do one batch for each queue and task that has something pending."""
        pending = follow_ups.pending(self._routes.using)
        expired = [expiry.expire(address) for address, wait in pending.expiries.items() if wait <= 0]
        sent = [self._call_back(address, task, age) for (address, task), age in pending.deaths.items()]
        waits = (wait if wait > 0 else LOCKED_WAIT for wait in pending.expiries.values())
        more = scalars.MAX_BATCH in expired or any(sent)
        return Round(more or any(expired), more, min(waits, default=math.inf))

    def _call_back(self, address: Address, task: str, age: float) -> bool:
        """Deal with a batch of deaths. Return whether more may be left."""
        try:
            handler = self._handler(address, task)
            if handler is None:
                return age > on_dead.KEPT and on_dead.drop(address, task, older_than=on_dead.KEPT)
            if handler.on_dead is None:
                return on_dead.drop(address, task)
            with acting_as("on_dead"), transaction(address.using):
                if deaths := on_dead.take(address, task):
                    _send(handler.on_dead, address, task, deaths)
        except Paused:
            return False
        except Exception as error:  # Such as a deleted primitive. It must not hold up the other queues.
            if is_outage(error):
                raise
            message = "The on_dead jobs of queue %s cannot be sent yet: %s"
            reporting.warn_now_and_then(message, address.queue, str(error), key=address)
            return False
        return bool(deaths)

    def _handler(self, address: Address, task: str) -> Handler | None:
        route, tasks = self._routes.at(address, tasks=bool(task)), self._routes.tasks
        if route and task and tasks:
            return tasks.handler(task)
        return route.handler if route else None


def _send(callback: Callback, address: Address, task: str, deaths: list[Death]) -> None:
    rows = []
    for death in deaths:
        cause = {
            "id": death.job_id,
            "queue": address.queue,
            "error_type": death.error_type,
            "error": death.last_error and scalars.storable(death.last_error, CAUSE_ERROR),
        }
        if task:
            cause |= {"task": task, "result_id": result_ids.join(death.job_id, death.result_secret)}
        # The dead job's meta carries over, such as its trace. It may be at the size limit, so none applies.
        meta = bodies.encode(json.loads(death.meta or "{}") | {"cause": cause}, scalars.MAX_INT, "meta")
        inherited = {"tenant": death.tenant} if death.tenant else {}
        rows.append(inherited | callback.row(death.body) | {"meta": meta})
    target = callback.address(address)
    sent = insert.send(target, rows)
    if refused := [(row, each.id) for row, each in zip(rows, sent, strict=True) if each.duplicate]:
        # A callback gets the dead task's arguments, and so may well have the same idempotency key.
        holders = dict(read.jobs(target.using, id__in=[id for _, id in refused]).values_list("id", "task"))
        again = [row for row, id in refused if holders.get(id) != row.get("task")]
        insert.send(target, [{k: v for k, v in row.items() if k != "idempotency_key"} for row in again])
