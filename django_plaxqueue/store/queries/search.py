"""Finding jobs by id, by key or by part of a task's name, or by its whole name in double quotes."""

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.store.jobs import read
from django_plaxqueue.store.jobs.parking import HOLDS_KEY
from django_plaxqueue.store.queries.filters import JOB_MATCHES, STATUS_MATCHES, JobFilter
from django_plaxqueue.store.queries.scopes import SCOPE, read_by_index
from django_plaxqueue.values import result_ids
from django_plaxqueue.values.records import Page
from django_plaxqueue.values.scalars import MAX_ID

_MATCHES = f"({JOB_MATCHES} AND {STATUS_MATCHES}) IS TRUE"


# Indexed matches come on the first page, however old. Each page scans one window of jobs for the rest.
SEARCH = f"""
    WITH {SCOPE}, indexed AS MATERIALIZED (
        SELECT DISTINCT id FROM plaxqueue_job WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_job WHERE id = %(number)s::bigint
                AND (%(secret)s::text IS NULL OR result_secret = %(secret)s::text)
            UNION ALL SELECT id FROM plaxqueue_job WHERE idempotency_key = %(text)s::text
            UNION ALL SELECT id FROM plaxqueue_job
                WHERE dedupe_key = %(text)s::text AND status IN ('ready', 'leased')
            UNION ALL SELECT id FROM plaxqueue_job
                WHERE concurrency_key = %(text)s::text AND {HOLDS_KEY}
        )) AND {_MATCHES} ORDER BY id DESC LIMIT %(limit)s
    ), seen AS MATERIALIZED (
        SELECT id, (
            %(text)s::text IN (idempotency_key, dedupe_key, concurrency_key)
            OR strpos(lower(task), lower(%(text)s::text)) > 0 OR '"' || task || '"' = %(text)s::text
        ) AND {_MATCHES} AS hit
        FROM plaxqueue_job WHERE id < %(before)s::bigint ORDER BY id DESC LIMIT %(window)s
    )
    SELECT ARRAY(TABLE indexed),
        ARRAY(SELECT id FROM seen WHERE hit AND id NOT IN (TABLE indexed) ORDER BY id DESC LIMIT %(limit)s),
        (SELECT min(id) FROM seen HAVING count(*) = %(window)s)"""


def typed_id(text: str) -> tuple[int, str | None] | None:
    """The number and secret, if the text is a job's id, perhaps after a #."""
    try:
        return result_ids.split(text.removeprefix("#"))
    except InvalidArgument:
        return None


def search(wanted: JobFilter, text: str, limit: int, after: str | None, window: int) -> Page[int]:
    """Ids, newest first. It looks at `window` jobs at most, so a page may be empty and still have a next."""
    number, secret = typed_id(text) or (0, None)  # No job has the id 0.
    before = MAX_ID if after is None else read.read_cursor(after, 1)[0]
    params = wanted.params(text=text, number=number, status=wanted.status, limit=limit, window=window)
    [(indexed, ids, end)] = read_by_index(
        wanted.scope.using, SEARCH, {**params, "before": before, "secret": secret}
    )
    end = ids[-1] if len(ids) == limit else end
    return Page(ids if after else indexed + ids, end and str(end))
