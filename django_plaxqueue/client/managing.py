"""Looking at a queue, acting on its jobs and controlling its flow."""

import builtins
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.client import job_ids
from django_plaxqueue.client.base import QueueBase
from django_plaxqueue.client.selection import Selection
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, NotFound
from django_plaxqueue.store.jobs import actions, limits, read
from django_plaxqueue.store.jobs.insert import Sent
from django_plaxqueue.store.jobs.limits import QueueSettings
from django_plaxqueue.store.queries import counts, listing
from django_plaxqueue.store.queries.counts import Count
from django_plaxqueue.values import bodies, durations, scalars, tenants
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.limits import parse as parse_limits
from django_plaxqueue.values.records import ArchivedRecord, Page, Record
from django_plaxqueue.values.result_ids import JobId
from django_plaxqueue.values.scalars import FINISHED_STATUSES

#: The default of an argument for which None is a value.
UNCHANGED: Any = object()


def _tenant(value: object, *, or_each: bool = False) -> str | None:
    return None if value is None else tenants.name(value, or_each=or_each)


class Managing(QueueBase):
    def count(self) -> Count:
        """How many jobs are due or have an expired lease, and how many have a live one."""
        return counts.of_queue(self._address())

    def get(self, job_id: JobId) -> Record:
        id = job_ids.job_number(self.locator.using, job_id)
        return read.get(read.in_queue(self._address()), id)

    def jobs(
        self, status: str | None = None, limit: int = 50, after: str | None = None, *, tenant: object = None
    ) -> Page[Record]:
        """Ready jobs by priority and due time, done or dead ones as they finished, any others by id."""
        if status is not None:
            scalars.choice(status, "status", scalars.LISTED_STATUSES)
        limit = scalars.whole(limit, "limit", 1, scalars.MAX_BATCH)
        name = _tenant(tenant)
        return listing.of_queue(self._address(), status, limit, after, name)

    def archived(self, limit: int = 50, after: str | None = None) -> Page[ArchivedRecord]:
        limit = scalars.whole(limit, "limit", 1, scalars.MAX_BATCH)
        return listing.archive_of_queue(self._address(), limit, after)

    def requeue(self, job_id: JobId, *, body: Any = UNCHANGED) -> None:
        """Make a done or dead job ready again, with its attempts reset and perhaps a corrected body."""
        text = None
        if body is not UNCHANGED:
            text = bodies.encode(
                self.codec.encode(body) if self.codec else body, conf.settings().max_body_bytes
            )
        self._act_on_job("requeue", job_id, FINISHED_STATUSES, body=text)

    def discard(self, job_id: JobId) -> None:
        """Remove a job that is not leased."""
        self._act_on_job("discard", job_id, ("ready", *FINISHED_STATUSES))

    def cancel(self, job_id: JobId) -> None:
        """Make a ready or leased job dead. A worker that is running it stops it."""
        self._act_on_job("cancel", job_id, ("ready", "leased"))

    def select(
        self,
        status: str,
        *,
        older_than: Duration | None = None,
        before: datetime | None = None,
        ids: Iterable[JobId] | None = None,
        task: str | None = UNCHANGED,
        error_type: str | None = UNCHANGED,
        tenant: object = None,
    ) -> Selection:
        """The done or dead jobs that have finished by now, or by `before`, and match the rest."""
        filters: dict[str, Any] = {"status": scalars.choice(status, "status", FINISHED_STATUSES)}
        age = timedelta(seconds=0 if older_than is None else durations.seconds(older_than, "older_than"))
        cutoff = None if before is None else scalars.instant(before, "before")
        if tenant is not None:
            filters["tenant"] = tenants.name(tenant)
        if ids is not None:
            if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
                raise InvalidArgument(f"ids must be a list of job ids, not {scalars.show(ids)}.")
            # Django will not compile an empty list, and no job has the id 0.
            filters["id__in"] = job_ids.job_numbers(self.locator.using, ids) or [0]
        if isinstance(error_type, str) and hasattr(builtins, error_type):
            error_type = f"builtins.{error_type}"  # The admin shows these without their module.
        for name, value in {"task": task, "error_type": error_type}.items():
            if value is not UNCHANGED:
                filters[name] = None if value is None else scalars.storable(str(value))
        address = self._address()
        latest = read.now(address.using).astimezone(UTC) - age
        jobs = read.in_queue(address).filter(completed_at__lte=min(latest, cutoff or latest), **filters)
        return Selection(address, jobs)

    def purge(self, status: str, older_than: Duration | None = None, *, tenant: object = None) -> int:
        """Remove done or dead jobs, by when they finished, and return how many."""
        return self.select(status, older_than=older_than, tenant=tenant)._change_all("purge")

    def replay_archived(self, archived_id: int) -> Sent:
        """Send an archived job again as a new one, without keys. The archive keeps its row."""
        id = scalars.row_id(archived_id, "archived_id")
        if job_id := actions.replay_archived(self._address(), id):
            return Sent(job_id)
        raise NotFound(f"The archive of queue {self.name} has no entry {id}.")

    def hold(self, duration: Duration | None = None, *, tenant: object = None) -> None:
        """Deliver nothing, or nothing of one tenant's, until release() or for `duration`.

        It never shortens a hold that is in force.
        """
        seconds = None if duration is None else durations.seconds(duration, "duration")
        name = _tenant(tenant)
        limits.hold(self._address(), seconds, name)

    def release(self, *, tenant: object = None) -> None:
        name = _tenant(tenant)
        limits.release(self._address(), name)

    def configure(
        self,
        *,
        tenant: object = None,
        max_in_flight: int | None = UNCHANGED,
        rate: str | None = UNCHANGED,
        reset: bool = False,
    ) -> None:
        """Set the limits that are named: the queue's, one tenant's, or with "*" those of each tenant.

        None lifts a limit. `reset` first goes back to the defaults.
        """
        given = {"max_in_flight": max_in_flight, "rate": rate}
        changes = parse_limits({name: value for name, value in given.items() if value is not UNCHANGED})
        keep, name = not scalars.flag(reset, "reset"), _tenant(tenant, or_each=True)
        limits.configure(self._address(), changes, name, keep=keep)

    def settings(self, *, tenant: object = None) -> QueueSettings:
        """The hold and the limits in force on the queue or, with `tenant`, that tenant's own."""
        name = _tenant(tenant, or_each=True)
        return limits.read(self._address(), name)

    acount = twin(count)
    aget = twin(get)
    ajobs = twin(jobs)
    aarchived = twin(archived)
    arequeue = twin(requeue)
    adiscard = twin(discard)
    acancel = twin(cancel)
    aselect = twin(select)
    apurge = twin(purge)
    areplay_archived = twin(replay_archived)
    ahold = twin(hold)
    arelease = twin(release)
    aconfigure = twin(configure)
    asettings = twin(settings)

    def _act_on_job(
        self, action: actions.OperatorAction, job_id: JobId, statuses: tuple[str, ...], **options: Any
    ) -> None:
        id, address = job_ids.job_number(self.locator.using, job_id), self._address()
        # If nothing changed although the status fits now, a worker changed it in between: try again.
        while not (step := actions.one(address, action, id, statuses, **options)).changed:
            if step.skipped:
                raise AlreadyExists(f"Job {id} was not requeued: another job now holds its dedupe_key.")
            status = read.get(read.in_queue(address), id).status
            if status not in statuses:
                raise InvalidArgument(
                    f"Job {id} is {status}. To {action} a job it must be {' or '.join(statuses)}."
                )
