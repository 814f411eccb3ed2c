"""The id of a task's result: its job's id and a random secret, as in `41-6f1c...`.

The secret is stored with the job, so it depends on no setting. A job that has none has its number for an id.
"""

import re
import secrets
from typing import TypeAlias

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values.scalars import MAX_ID, show

#: A job's number, that number as text, or the id of a task's result.
JobId: TypeAlias = int | str

#: The same kind of value as new_secret(), for jobs that a statement makes by itself.
NEW_SECRET_SQL = "replace(gen_random_uuid()::text, '-', '')"

_ID = re.compile(r"([0-9]{1,19})(?:-([0-9a-f]{32}))?")


def new_secret() -> str:
    return secrets.token_hex(16)


def join(job_id: int, secret: str | None) -> str:
    return f"{job_id}-{secret}" if secret else str(job_id)


def split(value: object, what: str = "job_id") -> tuple[int, str | None]:
    """The job's number, and the secret if the value has one."""
    number, secret = value, None
    if isinstance(value, str) and (match := _ID.fullmatch(value)):
        number, secret = int(match[1]), match[2]
    if not isinstance(number, int) or isinstance(number, bool) or not 0 <= number <= MAX_ID:
        raise InvalidArgument(
            f"{what} must be a whole number from 0 to {MAX_ID}, or a task result's id, not {show(value)}."
        )
    return int(number), secret
