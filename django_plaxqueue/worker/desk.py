"""The books of one process: jobs come in from claims, and leave when their outcome is stored."""

import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from typing import TypeAlias

from django.db import connections

from django_plaxqueue import conf
from django_plaxqueue.client.job import ID, PROGRESS_EVERY, TOKEN
from django_plaxqueue.errors import ReceiptMismatch
from django_plaxqueue.store.db.database import in_test
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.claim import AT, Row
from django_plaxqueue.store.jobs.settle import Action, Outcome, settle
from django_plaxqueue.values.records import UNKNOWN_TASK
from django_plaxqueue.values.scalars import MAX_BATCH, storable
from django_plaxqueue.worker.bell import Bell
from django_plaxqueue.worker.board import Board
from django_plaxqueue.worker.handlers import Handler, TaskSource
from django_plaxqueue.worker.job import RunningJob
from django_plaxqueue.worker.link import Link
from django_plaxqueue.worker.routes import Route

logger = logging.getLogger("django_plaxqueue")

Jobs: TypeAlias = tuple[RunningJob, ...]
#: One call of a handler: one job, or a batch.
Run: TypeAlias = tuple[Handler, Jobs]
#: With no action there is nothing left to store.
Ending: TypeAlias = tuple[RunningJob, Action | None, Outcome]

#: How long a task that this worker does not know stays out of its way.
UNKNOWN_DELAY = 10.0
_TASK, _META, _LEASE = AT["task"], AT["meta"], AT["lease"]


class Desk:
    def __init__(self, board: Board, tasks: TaskSource | None, *, patient: bool) -> None:
        self.board, self.tasks, self.patient = board, tasks, patient
        self.stopping = False
        self.endings: deque[Ending] = deque()
        #: Rings when there is an ending to store.
        self.bell = Bell()
        self.behind_on_progress: set[RunningJob] = set()
        self.counts: Counter[str] = Counter()
        self.around = [each.around for each in conf.settings().middleware if hasattr(each, "around")]
        self._unknown: set[str] = set()
        self._aside = ThreadPoolExecutor(1, "plaxqueue-aside")
        self._links: dict[str, Link] = {}

    def take_in(self, route: Route, rows: list[Row], claimed_at: float) -> list[Run]:
        add = self.board.add
        jobs = [RunningJob(self, route, row, add(row[ID], claimed_at, row[_LEASE])) for row in rows]
        if route.handler is None:
            return list(self._task_runs(jobs))
        if route.handler.batch is None:
            return [(route.handler, (job,)) for job in jobs]
        # Middleware wraps a run in one job's tenant, so it must not be given another's with it.
        alike = groupby(jobs, lambda job: job._row[_META] if self.around else None)
        size, groups = route.handler.batch, (tuple(group) for _, group in alike)
        return [(route.handler, group[n : n + size]) for group in groups for n in range(0, len(group), size)]

    def end(self, job: RunningJob, action: Action | None, outcome: Outcome | None = None) -> None:
        self.endings.append((job, action, outcome or Outcome(job._row[ID], job._row[TOKEN])))
        self.bell.ring()

    def give_back(self, runs: Iterable[Run]) -> None:
        for _, jobs in runs:
            for job in jobs:
                self.end(job, "release")

    def store(self) -> None:
        """Store a batch of endings. If the database fails, they are kept for the next call."""
        groups: defaultdict[tuple[Route, Action | None], list[Ending]] = defaultdict(list)
        for _ in range(min(len(self.endings), MAX_BATCH)):
            ending = self.endings.popleft()
            groups[ending[0]._route, ending[1]].append(ending)
        try:
            self._write_progress(
                {e[0] for g in groups.values() for e in g} if self.behind_on_progress else set()
            )
            for route, action in list(groups):
                self._store(route, action, groups[route, action])
                del groups[route, action]
        finally:
            self.endings.extend(ending for group in groups.values() for ending in group)

    def outside_transaction(self, using: str, function: Callable[[], None]) -> None:
        if connections[using].in_atomic_block and not in_test(using):
            self._aside.submit(self._on_own_link, using, function).result()
        else:
            function()

    def close(self) -> None:
        for link in self._links.values():
            self._aside.submit(link.close)
        self._aside.shutdown()

    def _on_own_link(self, using: str, function: Callable[[], None]) -> None:
        if using not in self._links:
            self._links[using] = Link(using)
        self._links[using].insist(function)

    def _task_runs(self, jobs: list[RunningJob]) -> Iterable[Run]:
        assert self.tasks is not None
        handlers = {name: self.tasks.handler(name) for name in {job._row[_TASK] for job in jobs}}
        for job in jobs:
            name = job._row[_TASK]
            if handler := handlers[name]:
                yield handler, (job,)
                continue
            error = storable(f"No task is declared as {name!r}. Is this worker's code out of date?")
            if name not in self._unknown:
                self._unknown.add(name)
                logger.warning("%s Its jobs are given back.", error, extra={"task": name, "queue": job.queue})
            outcome = Outcome(
                job.id, job._row[TOKEN], delay=UNKNOWN_DELAY, error=error, error_type=UNKNOWN_TASK
            )
            self.end(job, "snooze", outcome)

    def _write_progress(self, ending: set[RunningJob]) -> None:
        """Write what the throttle held back, which may be a job's last word for a long time."""
        for job in list(self.behind_on_progress):
            if job in ending or time.monotonic() >= job._progress_at + PROGRESS_EVERY:
                self.behind_on_progress.discard(job)
                if not job._pinned and not job._settled:
                    with suppress(ReceiptMismatch):
                        job._flush_progress()

    def _store(self, route: Route, action: Action | None, endings: list[Ending]) -> None:
        if action is not None:
            changed = settle(route.address, action, [each[2] for each in endings], patient=self.patient)
            if len(changed) < len(endings):
                self._set_aside_refused(route, endings, changed)
            self._report(action, endings, changed)
        for job, _, _ in endings:
            job._over = True
            self.board.remove(job._slot)

    def _set_aside_refused(self, route: Route, endings: list[Ending], changed: set[int]) -> None:
        refused = [each for each in endings if each[2].id not in changed]
        standing = leases.standing(route.address, [outcome for _, _, outcome in refused])
        # Live, yet unchanged: its row or its primitive is locked. Other jobs must not wait for that.
        live = [each for each in refused if standing[each[2].id, each[2].token] == "live"]
        if live:
            again = {job for job, _, _ in live}
            endings[:] = [each for each in endings if each[0] not in again]
            self.endings.extend(live)
            time.sleep(0.01)

    def _report(self, action: Action, endings: list[Ending], changed: set[int]) -> None:
        succeeded = action in ("ack", "delete", "archive")
        if succeeded:
            self.counts["done"] += len(changed)
            if len(changed) == len(endings) and not logger.isEnabledFor(logging.DEBUG):
                return
        for job, _, outcome in endings:
            extra = {"job_id": job.id, "queue": job.queue, "task": job.task, "attempts": job.attempts}
            level, what = logging.DEBUG, "is done" if succeeded else "was given back"
            if job.id not in changed and job._settled:
                self.counts["settled"] += 1
                level, what = logging.WARNING if outcome.exception else level, "was settled by its handler"
            elif job.id not in changed:
                level = level if action == "release" else logging.WARNING
                what = "was cancelled or lost its lease, so this attempt's outcome is dropped"
            elif action == "dead_letter":
                self.counts["dead"] += 1
                continue  # The store reports every death.
            elif action == "retry":
                self.counts["retried"] += 1
                level, what = logging.WARNING, f"failed on attempt {job.attempts} and will be retried"
            logger.log(
                level,
                "Job %s in queue %s %s.",
                job.id,
                job.queue,
                what,
                exc_info=outcome.exception,
                extra=extra,
            )
