"""Finding a job when only its id is known."""

from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.db.database import write_alias
from django_plaxqueue.store.queries import read
from django_plaxqueue.values import scalars
from django_plaxqueue.values.records import Record


def find_job(job_id: int, *, using: str | None = None) -> Record:
    """A job of any queue of any primitive."""
    id = scalars.row_id(job_id)
    return read.get(read.jobs(write_alias(using)), id)


afind_job = twin(find_job)
