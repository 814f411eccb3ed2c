"""Finding jobs by the ids that callers pass, which may be those of task results."""

from collections.abc import Iterable

from django_plaxqueue.errors import NotFound
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs import read
from django_plaxqueue.values import result_ids
from django_plaxqueue.values.records import Record
from django_plaxqueue.values.result_ids import JobId


def job_numbers(using: str | None, ids: Iterable[object], what: str = "job_id") -> list[int]:
    """The number of each id, leaving out result ids whose number belongs to a job with another secret.

    Only result ids cost a query. The number of a job that is gone is kept, for the audit log.
    """
    given = [result_ids.split(id, what) for id in ids]
    stored: dict[int, str | None] = {}
    if to_check := [number for number, secret in given if secret]:
        stored = dict(read.jobs(write_alias(using), id__in=to_check).values_list("id", "result_secret"))
    return [number for number, secret in given if not secret or stored.get(number, secret) == secret]


def job_number(using: str | None, id: object, what: str = "job_id") -> int:
    for number in job_numbers(using, [id], what):
        return number
    raise NotFound(f"There is no job {id} here.")


def find_job(job_id: JobId, *, using: str | None = None) -> Record:
    """A job of any queue of any primitive."""
    return read.get(read.jobs(write_alias(using)), job_number(using, job_id))
