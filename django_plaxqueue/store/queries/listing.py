"""The orders in which jobs are listed: those of Queue.jobs(), and those of the admin."""

from dataclasses import fields, replace

from django_plaxqueue.store.db.database import models, table
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.jobs.parking import Reason, parked_for
from django_plaxqueue.store.queries.causes import CAUSES, OF_CAUSE
from django_plaxqueue.store.queries.filters import DELAYED, DUE, NEVER, WAITING, JobFilter
from django_plaxqueue.store.queries.paging import Section, Source, page
from django_plaxqueue.store.queries.scopes import (
    CLAIM_RANGES,
    IN_CLAIM_INDEX,
    IN_QUEUE,
    JOBS,
    QUEUES_WITH,
    RANK,
    Scope,
    claim_ranges,
    queues_of,
)
from django_plaxqueue.store.statements import Address, first_of_each
from django_plaxqueue.values.records import ArchivedRecord, Page, Record

_ARCHIVE = "plaxqueue_archived_job"
_BY_ID = {"id": "bigint"}
_BY_DUE_TIME = {"run_at": "timestamptz", **_BY_ID}
_BY_FINISH = {"completed_at": "timestamptz", **_BY_ID}

# One queue, for Queue.jobs().

_ONE = "SELECT %(id)s::uuid AS id, %(queue)s::text AS queue"
_REST_OF_RANK_THEN_LATER = (f"{RANK} = {{0}} AND (run_at, id) > ({{1}}, {{2}})", f"{RANK} > {{0}}")
#: A tenant's only jobs in the claim index are workflows that wait, so its listing skips the rest.
_NOT_SKIPPED = f"run_at >= CASE WHEN %(tenant)s::text IS NULL THEN '-infinity' ELSE {NEVER} END"
_IN_LINE = parked_for(Reason.TENANT)
_BEHIND_KEYS = f"{parked_for(Reason.KEY)} AND concurrency_key IS NOT NULL"
_NOT_PARKED = [f"{where} AND {_NOT_SKIPPED}" for where in claim_ranges()]
_READY = [*_NOT_PARKED, _BEHIND_KEYS, _IN_LINE]


def _lines_of_tenant(queues: str) -> str:
    of_tenant = f"{IN_QUEUE} AND tenant = %(tenant)s::text AND {_IN_LINE}"
    return f"""
        SELECT listed.*, g0 AS is_task, g1 AS priority FROM ({queues}) AS listed,
            LATERAL {first_of_each(JOBS, of_tenant, ("is_task", "priority"), "run_at")} AS each"""


_IN_LISTED_LINE = f"{_IN_LINE} AND is_task = listed.is_task AND priority = listed.priority"
#: With the line's priority in place of the job's, the planner sees that the rank needs no sorting.
_JOBS_OF_LINE = f"""(
    SELECT id, primitive_id, queue, tenant, run_at, listed.priority FROM {JOBS} WHERE {_IN_LISTED_LINE})"""


def _by_priority(*parked: Source) -> Section:
    sources = [*(Source(_ONE, where) for where in _NOT_PARKED), *parked]
    resuming = [source._replace(resume=_REST_OF_RANK_THEN_LATER) for source in sources]
    return Section({RANK: "int", **_BY_DUE_TIME}, resuming)


def _sorted_by_id(*conditions: str) -> Section:
    # Adding 0 keeps the planner from walking the primary key, past the jobs of every other queue.
    return Section({"(id + 0)": "bigint"}, [Source(_ONE, where) for where in conditions])


_IN_ONE_QUEUE = {
    "ready": _by_priority(Source(_ONE, "parked AND id > 0")),  # As plaxqueue_job_parked_order spells it.
    "leased": _sorted_by_id("status = 'leased'"),
    "done": Section(_BY_FINISH, [Source(_ONE, "status = 'done'")]),
    "dead": Section(_BY_FINISH, [Source(_ONE, "status = 'dead'")]),
    "waiting": _sorted_by_id(*(f"{where} AND {WAITING}" for where in claim_ranges())),
    None: _sorted_by_id(*_READY, "status = 'leased'", "status = 'done'", "status = 'dead'"),
}
#: That index would lead past the jobs of every other tenant.
_OF_ONE_TENANT = _IN_ONE_QUEUE | {
    "ready": _by_priority(
        Source(_ONE, _BEHIND_KEYS), Source(_lines_of_tenant(_ONE), "true", table=_JOBS_OF_LINE)
    )
}


def _among_next_rows(after_id: str) -> Section:
    """A queue's jobs among the table's next rows: a hundred for each that the page has room for."""
    rows = f"""(
        SELECT id, primitive_id, queue, tenant FROM {JOBS} WHERE id > {after_id}
        ORDER BY id LIMIT (SELECT 100 * %(limit)s::int))"""
    return Section(_BY_ID, [Source(_ONE, "true", table=rows)])


def of_queue(
    address: Address, status: str | None, limit: int, after: object, tenant: str | None = None
) -> Page[Record]:
    """Ready jobs in the order of delivery, finished ones as they finished, and any others by id."""
    wanted, found = replace(_only(address), tenant=tenant), None
    if status is None:
        # No index has all of a queue's jobs by id. A large queue soon fills a page from the primary key,
        # and a small one is quick to read whole.
        found = page(wanted, [_among_next_rows("0" if after is None else "%(key0)s::bigint")], limit, after)
    if found is None or found.next is None:
        sections = _IN_ONE_QUEUE if tenant is None else _OF_ONE_TENANT
        found = page(wanted, [sections[status]], limit, after)
    return records(address.using, found, "ready" if status == "waiting" else status)


def archive_of_queue(address: Address, limit: int, after: object) -> Page[ArchivedRecord]:
    """Oldest first."""
    found = page(_only(address), [Section(_BY_ID, [Source(_ONE, "true", table=_ARCHIVE)])], limit, after)
    rows = table(models.ArchivedJob, address.using).filter(id__in=found.data).order_by("id")
    names = (field.name for field in fields(ArchivedRecord))
    return Page([ArchivedRecord(*row) for row in rows.values_list(*names)], found.next)


def records(using: str, ids: Page[int], status: str | None = None) -> Page[Record]:
    """The jobs of a page of ids, without those that have since gone, or left `status`."""
    by_id = {job.id: job for job in read.records(read.jobs(using, id__in=ids.data))}
    return Page([by_id[id] for id in ids if id in by_id and status in (None, by_id[id].status)], ids.next)


def _only(address: Address) -> JobFilter:
    return JobFilter(Scope(address.using, primitive=address.primitive), address.queue)


# Many queues, for the admin. Each order is an index's own, so a page costs the same at any table size.


def _ready(when: str, of_tenant: bool) -> list[Section]:
    claimable = f"{IN_CLAIM_INDEX} AND {RANK} = listed.rank AND is_task = listed.is_task AND {when}"
    parked = QUEUES_WITH["parked"]
    if of_tenant:
        in_lines, keyed = Source(_lines_of_tenant(parked), f"{_IN_LISTED_LINE} AND {when}"), _BEHIND_KEYS
    else:
        in_lines = Source(
            parked, f"parked AND concurrency_key IS NULL AND {when}", null_column="concurrency_key"
        )
        keyed = "parked AND concurrency_key IS NOT NULL"
    return [
        Section(_BY_DUE_TIME, [Source(CLAIM_RANGES, f"{claimable} AND {_NOT_SKIPPED}"), in_lines]),
        Section({"concurrency_key": "text", **_BY_DUE_TIME}, [Source(parked, f"{keyed} AND {when}")]),
    ]


def _newest_first(status: str, order: dict[str, str]) -> list[Section]:
    return [Section(order, [Source(QUEUES_WITH[status], f"status = '{status}'")], descending=True)]


def _in_many_queues(of_tenant: bool) -> dict[str, list[Section]]:
    return {
        "leased": _newest_first("leased", {"lease_until": "timestamptz", **_BY_ID}),
        "ready": _ready(DUE, of_tenant),
        "delayed": _ready(DELAYED, of_tenant),
        "waiting": _ready(WAITING, of_tenant),
        "dead": _newest_first("dead", _BY_FINISH),
        "done": _newest_first("done", _BY_FINISH),
    }


def matching(wanted: JobFilter, limit: int, after: object) -> Page[int]:
    """Ids, one status after another. Ready jobs come oldest first, and the others newest first."""
    if wanted.task is not None or wanted.error_type is not None:
        sections = [Section(_BY_FINISH, [Source(CAUSES, OF_CAUSE)], descending=True)]
    else:
        by_status = _in_many_queues(wanted.tenant is not None)
        statuses = [wanted.status] if wanted.status else by_status
        sections = [section for status in statuses for section in by_status[status]]
    return page(wanted, sections, limit, after)


def matching_in_archive(wanted: JobFilter, limit: int, after: object) -> Page[int]:
    """Ids, newest first."""
    source = Source(queues_of("true", "id", _ARCHIVE), "true", table=_ARCHIVE)
    return page(wanted, [Section(_BY_ID, [source], descending=True)], limit, after)
