"""Reading and storing steps. Each function takes a batch, so that jobs can share a statement."""

from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import Literal, NamedTuple, TypeAlias
from uuid import UUID

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.statements import NOW, SHARE_LOCK, TRY_SHARE_LOCK, Address, array, from_now

Kind: TypeAlias = Literal["step", "each", "sleep", "event", "children"]


class Stored(NamedTuple):
    """A step as a run finds it. See models/step.py."""

    kind: Kind
    finished: bool = False
    #: As JSON text. For a single child that succeeded, the page of its result.
    result: str | None = None
    failed: int = 0
    is_due: bool | None = None
    gather_id: UUID | None = None
    size: int = 0


class Save(NamedTuple):
    """A step to store, with the lease of the run that stores it."""

    job_id: int
    token: str
    name: str
    kind: Kind
    #: As compact JSON.
    result: str = "null"
    #: How long it ran.
    seconds: float = 0.0
    finished: bool = True
    failed: int = 0


class Saved(Enum):
    YES = "yes"
    #: Another transaction has the job or its primitive locked. Try again.
    LOCKED = "locked"
    #: The lease is lost.
    STALE = "stale"


LOAD = f"""
    SELECT job_id, name, kind, finished_at IS NOT NULL, CASE WHEN size = 1 AND failed = 0 THEN (
        SELECT result FROM plaxqueue_step
        WHERE (job_id, part, name, page) = (step.job_id, 'results', step.name, 0)
    ) ELSE result END, failed, due_at <= {NOW}, gather_id, coalesce(size, 0)
    FROM plaxqueue_step AS step WHERE job_id = ANY((SELECT %(ids)s::bigint[])::bigint[]) AND part = 'step'"""

PIN = f"""
    SELECT FROM plaxqueue_job WHERE ctid = ANY(%(ctids)s::tid[])
    AND ((id, token) = (%(id)s::bigint, %(token)s::text) AND lease_until > {NOW}) IS TRUE AND {SHARE_LOCK}
    FOR SHARE"""


def load(address: Address, ids: Sequence[int]) -> list[dict[str, Stored]]:
    """For each job, its steps by name."""
    found: dict[int, dict[str, Stored]] = {id: {} for id in ids}
    for id, name, *fields in execute(address.using, LOAD, {"ids": array(ids)}):
        found[id][name] = Stored(*fields)
    return [found[id] for id in ids]


def pin(address: Address, ctids: Sequence[str], id: int, token: str) -> bool:
    """Keep a job by its row lock until this transaction ends. `ctids` is from leases.to_pin().

    Above read committed, a renewal from another connection would otherwise make the step's save fail.
    """
    return bool(execute(address.using, PIN, address.params(ctids=list(ctids), id=id, token=token)))


@cache
def _save_statement(patient: bool, pinned: bool) -> str:
    live = "" if pinned else f"AND lease_until > {NOW}"
    mine = f"""FROM plaxqueue_job WHERE id = ANY(ARRAY(SELECT id FROM given))
        AND ((id, token) IN (SELECT id, token FROM given) {live}) IS TRUE"""
    # The lock keeps the job from being reclaimed until the step has committed, so its next run will see it.
    lock = f"{SHARE_LOCK} FOR SHARE" if patient else f"{TRY_SHARE_LOCK} FOR SHARE SKIP LOCKED"
    return f"""
        WITH given AS MATERIALIZED (
            SELECT * FROM unnest(
                (SELECT %(ids)s::bigint[]), (SELECT %(tokens)s::text[]), (SELECT %(names)s::text[]),
                (SELECT %(kinds)s::text[]), (SELECT string_to_array(%(results)s::text, E'\\n')),
                (SELECT %(seconds)s::float8[]), (SELECT %(finished)s::bool[]), (SELECT %(failed)s::int[])
            ) AS given (id, token, name, kind, result, seconds, finished, failed)
        ),
        locked AS MATERIALIZED (SELECT id, token, expires_at {mine} AND {lock}),
        saved AS (
            INSERT INTO plaxqueue_step (job_id, name, kind, result, failed, started_at, finished_at)
            SELECT id, name, kind, result::json, failed, {from_now("-seconds")},
                CASE WHEN finished THEN {NOW} END
            FROM given WHERE ((id, token) IN (SELECT id, token FROM locked)) IS TRUE
            ON CONFLICT (job_id, part, name, page) DO UPDATE
            SET result = excluded.result, failed = excluded.failed, finished_at = excluded.finished_at
        ),
        -- A workflow that has begun does not expire.
        begun AS (
            UPDATE plaxqueue_job SET expires_at = NULL
            WHERE id = ANY(ARRAY(SELECT id FROM locked WHERE expires_at IS NOT NULL))
        )
        SELECT id, token, true FROM locked
        UNION ALL SELECT id, token, false {mine} AND {not patient}
            AND (SELECT count(*) FROM locked) < (SELECT count(*) FROM given)
            AND (id NOT IN (SELECT id FROM locked)) IS TRUE"""


def save(
    address: Address, steps: Sequence[Save], *, patient: bool = False, pinned: bool = False
) -> list[Saved]:
    """Store the steps of runs whose leases are live or `pinned`. With `patient` it waits for locks."""
    # One statement cannot write a row twice, so of two saves of one step the later counts.
    unique = {step[:3]: step for step in steps}.values()
    ids, tokens, names, kinds, results, seconds, finished, failed = zip(*unique, strict=True)
    params = address.params(
        ids=array(ids),
        tokens=array(tokens),
        names=list(names),
        kinds=array(kinds),
        results="\n".join(results),
        seconds=array(f"{each:.6f}" for each in seconds),
        finished=array(finished),
        failed=array(failed),
    )
    rows = execute(address.using, _save_statement(patient, pinned), params)
    answers = {(id, token): Saved.YES if locked else Saved.LOCKED for id, token, locked in rows}
    return [answers.get(step[:2], Saved.STALE) for step in steps]
