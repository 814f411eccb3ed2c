"""Reading the audit log."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Max, Q

from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs.read import read_cursor
from django_plaxqueue.store.queries import audit
from django_plaxqueue.store.queries.scopes import Scope
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import Page
from django_plaxqueue.values.result_ids import JobId


@dataclass(frozen=True, slots=True)
class AuditRecord:
    """One change of state. A change to a whole primitive has a count in `detail`, and no `job_ids`."""

    id: int
    at: datetime
    actor: str
    action: str
    primitive_id: UUID | None
    queue: str | None
    job_ids: list[int]
    detail: dict[str, Any] | None


def audit_entries(
    *,
    primitive_id: UUID | str | None = None,
    group: str | None = None,
    queue: str | None = None,
    job_id: JobId | None = None,
    action: str | None = None,
    actor: str | None = None,
    since: datetime | None = None,
    limit: int = 50,
    after: str | None = None,
    scan: int | None = None,
    using: str | None = None,
) -> Page[AuditRecord]:
    """The entries that match every filter given, newest first.

    Few entries are indexed, which keeps writes cheap. So give `since` when looking for something rare,
    or `scan`, the most entries to look at for one page. Such a page may be empty and still have a `next`.
    """
    limit = scalars.whole(limit, "limit", 1, scalars.MAX_BATCH)
    if scan is not None:
        scalars.whole(scan, "scan", 1)
    using, where = write_alias(using), Q()
    if since is not None:
        since = scalars.instant(since, "since")
    if primitive_id is not None:
        where &= Q(primitive_id=scalars.uuid(primitive_id, "primitive_id"))
    if queue is not None:
        where &= Q(queue=scalars.name(queue, "queue"))
    for column, text in {"action": action, "actor": actor}.items():
        if text is not None:
            where &= Q((column, scalars.storable(str(text))))
    if group is not None:
        where &= audit.in_scope(Scope(using, scalars.name(group, "group")))
    if job_id is not None:
        where &= audit.listing_job(job_number(using, job_id))
    return page(using, where, limit, after, since=since, scan=scan)


def page(
    using: str, where: Q, limit: int, after: object, *, since: datetime | None, scan: int | None
) -> Page[AuditRecord]:
    """As audit_entries(), for any condition."""
    log = audit.log(using)
    if since is not None:
        log = log.filter(at__gte=since)
    if after is not None:
        log = log.filter(id__lt=read_cursor(after, 1)[0])
    rows = log.filter(where)
    rest = None
    if scan is not None and (newest := log.aggregate(id=Max("id"))["id"]) is not None:
        floor = newest - scan + 1
        rows = rows.filter(id__gte=floor)
        # Is there an older entry? Ordered by time, the index finds one at once, whatever `since` is.
        if log.filter(id__lt=floor).order_by("at").values("id").first():
            rest = str(floor)
    rows = rows.order_by("-id").values_list(*(field.name for field in fields(AuditRecord)))
    found = [AuditRecord(*row) for row in rows[: limit + 1]]
    return Page(found[:limit], str(found[limit - 1].id) if len(found) > limit else rest)


aaudit_entries = twin(audit_entries)
