"""Conditions on the audit log. It has an index on time, and one of the entries that operators made."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import BooleanField, F, Q, QuerySet
from django.db.models.expressions import RawSQL

from django_plaxqueue.store.db.database import models, table
from django_plaxqueue.store.queries import scopes
from django_plaxqueue.store.queries.scopes import Scope

#: The margin when a job's entries are looked for by its own timestamps.
SLACK = timedelta(seconds=1)
#: How many of the newest entries, and of the operators', give the names to pick from.
SAMPLED = 2000
MOST_FORKS = 10
#: How many entries a page of one job's history looks through. An index of them would slow every job down.
HISTORY_WINDOW = 5_000_000


class History(NamedTuple):
    """A job's entries, and the stretch of the log that has them, where that is known."""

    where: Q
    since: datetime | None = None
    before_id: int | None = None


def log(using: str) -> QuerySet[Any]:
    return table(models.AuditEntry, using)


def listing_job(id: int) -> Q:
    return Q(RawSQL("%s = ANY(job_ids)", (id,), BooleanField()))


def primitives(scope: Scope) -> dict[UUID, str]:
    """The scope's primitives as "group/name", with those that have been deleted."""
    deleted = log(scope.using).filter(action="delete_primitive").values_list("primitive_id", "detail")
    return {
        id: f"{detail['group']}/{detail['name']}"
        for id, detail in deleted
        if scope.group in (None, detail["group"]) and scope.primitive in (None, id, detail["name"])
    } | scopes.members(scope)


def in_scope(scope: Scope) -> Q:
    """A group also has the entries of its tokens."""
    where = Q(primitive_id__in=list(primitives(scope)))
    return where if scope.primitive else where | Q(primitive_id=None, detail__group=scope.group)


def recent_names(using: str) -> tuple[list[str], list[str]]:
    """Actors and actions to pick from."""
    newest = log(using).order_by("-id").values_list("actor", "action")
    found = newest[:SAMPLED].union(newest.filter(models.audit_entry.BY_OPERATORS)[:SAMPLED])
    return sorted({actor for actor, _ in found}), sorted({action for _, action in found})


def copies_of_archived(using: str, job_id: int) -> list[int]:
    """The jobs that replays from the archive made of this one, newest first."""
    archived = list(table(models.ArchivedJob, using).filter(job_id=job_id).values_list("id", flat=True))
    replays = log(using).filter(action="replay_archived", detail__archived_id__in=archived).order_by("-id")
    return [id for ids in replays.values_list("job_ids", flat=True)[:50] for id in ids]


def history(using: str, id: int) -> History:
    """With the restores that replaced the job and, if a fork made it, its original's earlier entries."""
    if not (job := _stored(using, id)):
        return History(listing_job(id))
    where, replaced = _own_and_inherited(using, id, job, MOST_FORKS)
    events = table(models.Step, using).filter(job_id=id, part="event").values_list("started_at", flat=True)
    # A restore puts back an earlier updated_at, a fork copies one, and an event leaves it as it is.
    since, last = job["created_at"] - SLACK, max([job["changed_at"], *replaced, *events]) + SLACK
    by_time = log(using).order_by("at").values_list("id", flat=True)
    # The log is read by id, so that needs bounds too. Ids are only roughly in the order of time.
    first = min(by_time.filter(at__gte=since)[:SAMPLED], default=0)
    return History(where & Q(id__gte=first), since, by_time.filter(at__gt=last).first())


def _own_and_inherited(using: str, id: int, job: dict[str, Any], depth: int) -> tuple[Q, list[datetime]]:
    of_all_jobs = Q(
        primitive_id=job["primitive_id"], action__in=("fork", "restore"), at__gte=job["created_at"]
    )
    entries = list(log(using).filter(of_all_jobs).values_list("id", "action", "at"))
    where = listing_job(id) | Q(id__in=[entry_id for entry_id, _, _ in entries])
    for entry_id, action, _ in entries:
        if action == "fork" and (source := job["copied_from"]):
            original = _stored(using, source) if depth else None
            earlier = (
                _own_and_inherited(using, source, original, depth - 1)[0] if original else listing_job(source)
            )
            where |= earlier & Q(id__lt=entry_id)
    return where, [at for _, _, at in entries]


def _stored(using: str, id: int) -> dict[str, Any] | None:
    columns = ("primitive_id", "created_at", "copied_from")
    live = table(models.Job, using).filter(id=id).values(*columns, changed_at=F("updated_at"))
    archived = (
        table(models.ArchivedJob, using).filter(job_id=id).values(*columns, changed_at=F("archived_at"))
    )
    return live.first() or archived.last()
