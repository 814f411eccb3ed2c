"""Finding a job when only its id is known."""

from django_plaxqueue.client.job_ids import job_number
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.jobs import read
from django_plaxqueue.values.records import Record
from django_plaxqueue.values.result_ids import JobId


def find_job(job_id: JobId, *, using: str | None = None) -> Record:
    """A job of any queue of any primitive."""
    id = job_number(using, job_id)
    return read.get(read.jobs(write_alias(using)), id)


afind_job = twin(find_job)
