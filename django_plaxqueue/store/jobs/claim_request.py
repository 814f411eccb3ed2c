"""What a claim is asked for, and what it answers."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from django_plaxqueue.store.jobs import admission
from django_plaxqueue.store.jobs.claimed import Row
from django_plaxqueue.values.scalars import MAX_BATCH


class Blocker(StrEnum):
    """Why a claim left due jobs behind."""

    HELD = "held"
    #: The primitive is being restored, or another claimer has the turn on a limited queue.
    BUSY = "busy"
    LIMITED = "limited"
    #: The next job must start at once, and the request has no room for one.
    NO_ROOM = "no room"
    #: Expired leases or notes are left. Ask again.
    ADMITTING = "admitting"


@dataclass(slots=True)
class Request:
    count: int
    #: In seconds. With None the jobs are marked done at once.
    lease: float | None
    tasks: bool = False
    worker: str | None = None
    #: How many of the jobs can start at once.
    free: int = MAX_BATCH
    #: How many more should start sooner than another claim could be made. They may use up a `max_in_flight`.
    soon: int = 0
    #: For a prefetch: the other jobs start within so many seconds, or are given back.
    start_within: float | None = None
    #: How many of the first jobs may be on their last attempt or lost before. By default, `free`.
    at_risk: int | None = None
    #: Look at this priority alone, and leave expired leases and keys for later.
    priority: int | None = None
    #: The row of that priority to go on from, which spares the walk over dead index entries.
    after: Row | None = None
    #: The last claim found that the queue has limits, so this one need not find out.
    limited: bool = False
    #: The caller has just freed concurrency keys, so this one need not find out that there are notes.
    freed_keys: bool = False
    #: How long to wait for other claimers of a limited queue.
    lock_wait: float = 1.0
    #: How many batches of expired leases, and how many of notes, to deal with first.
    admit_rounds: int = admission.ROUNDS


@dataclass(slots=True)
class Claim:
    rows: list[Row] = field(default_factory=list)
    blocker: Blocker | None = None
    #: Seconds until it is worth trying again, where that is known.
    wait: float | None = None
    #: Whether the queue has limits of its own.
    limited: bool = False
    #: Whether tenants took turns. The rows are then not in the order of the claim index.
    in_turns: bool = False
    #: Seconds until the first of the turns that it put off. No earlier poll can have seen that one.
    next_turn: float = math.inf
