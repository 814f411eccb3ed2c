"""Tokens and receipts.

The jobs of one claim share a random token, which callers never see. They get a receipt for each job: its
id and a proof, which is a hash of the token and that id. So one job's receipt cannot settle another.
"""

import hashlib
import re

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values.scalars import MAX_ID

_RECEIPT = re.compile(r"([1-9][0-9]{0,18})\.([0-9a-f]{32})")


def join(job_id: int, token: str) -> str:
    return f"{job_id}.{hashlib.sha256(f'{token}{job_id}'.encode()).hexdigest()[:32]}"


def matches_in_sql(token: str) -> str:
    """SQL for whether the row `given` (id, token) has this token, or the proof that join() makes of it."""
    proof = f"left(encode(sha256(({token} || given.id)::bytea), 'hex'), 32)"
    return f"({token} = given.token OR {proof} = given.token)"


def split(receipt: object) -> tuple[int, str] | None:
    """The id and the proof, or None for text that no claim ever gave out."""
    if not isinstance(receipt, str):
        raise InvalidArgument(f"A receipt is the text in job.receipt, not {type(receipt).__name__}.")
    match = _RECEIPT.fullmatch(receipt)
    return (int(match[1]), match[2]) if match and int(match[1]) <= MAX_ID else None
