"""A receipt is a job's id and the random token of one claim."""

import re

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values.scalars import MAX_ID

_RECEIPT = re.compile(r"([1-9][0-9]{0,18})\.([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


def join(job_id: int, token: str) -> str:
    return f"{job_id}.{token}"


def split(receipt: object) -> tuple[int, str] | None:
    """The id and the token, or None for text that no claim ever gave out."""
    if not isinstance(receipt, str):
        raise InvalidArgument(f"A receipt is the text in job.receipt, not {type(receipt).__name__}.")
    match = _RECEIPT.fullmatch(receipt)
    return (int(match[1]), match[2]) if match and int(match[1]) <= MAX_ID else None
