"""The order in which tenants are served.

A *line* is a tenant's ready jobs of one queue, kind and priority. They are parked, and have an index of
their own. A line that has jobs has a *turn*: a row that says when to look at it next. A claim serves the
lines whose turns have been due longest, and gives each a new turn at the back. So its cost follows the
jobs that it returns, and neither the backlog nor the number of idle tenants.

Whatever adds to a line appends a note, which is a turn with no time yet. Turns are never updated. They are
replaced, going by a snapshot that saw them, and so saw the jobs that they stand for. A turn that an open
transaction has locked is left beside its replacement: nobody waits, and the later of the two counts.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.jobs.parking import NOTED, Reason, parked_for
from django_plaxqueue.store.statements import (
    HELD,
    HERE,
    NOW,
    PRIMITIVE,
    QUEUE,
    TRY_SHARE_LOCK,
    Address,
    array,
    first_of_each,
    from_now,
)
from django_plaxqueue.values.scalars import MAX_BATCH, PRIORITIES
from django_plaxqueue.values.tenants import EACH

#: While tenants have jobs due, those with no tenant take turns as one more line, under this name.
NO_TENANT = EACH
#: A line that had no turn starts this many seconds early: ahead of busy lines, which it cannot starve.
HEAD_START = 60
#: A line that a hold or a rate stops is looked at this often, in case the settings have changed.
LONGEST_SLEEP = 30
#: How many notes one statement removes. Those that are left only cause another look at their lines.
NOTES_AT_ONCE = 10_000

EARLIEST = f"{NOTED} + interval '1 second'"
_COLUMNS = "plaxqueue_turn (primitive_id, queue, is_task, priority, tenant, due_at)"
_PRIORITY = "-%(rank)s::int"
_VALUES = f"{PRIMITIVE}, {QUEUE}, %(tasks)s::bool"
_KIND = f"{HERE} AND is_task = %(tasks)s::bool"
_ROUND = f"{_KIND} AND priority = {_PRIORITY}"

#: The condition for the jobs of the line of `line.tenant`.
IN_LINE = f"{_ROUND} AND tenant = line.tenant AND {parked_for(Reason.TENANT)}"
_HEAD = f"""LEFT JOIN LATERAL (
    SELECT run_at, id FROM plaxqueue_job WHERE {IN_LINE} ORDER BY run_at, id LIMIT 1) AS head ON true"""

#: Listing every priority lets one index scan skip each one's rows that are not due.
#: The range is symmetric, so it also fits negated priorities.
_EVERY_PRIORITY = f"ANY((SELECT '{array(PRIORITIES)}'::int[])::int[])"
#: Follows SELECT: the due turns. Every claim asks, so it must be quick to plan.
DUE = f"""FROM plaxqueue_turn
    WHERE {_KIND} AND priority = {_EVERY_PRIORITY} AND due_at <= {NOW} ORDER BY priority, due_at"""
#: Follows FROM: each priority that has a due turn, as g0, and the time of its first.
_DUE_PRIORITIES = f"""{first_of_each("plaxqueue_turn", _KIND, ("priority",), "due_at")} AS each
    WHERE first <= {NOW}"""

LIMITS_OF_EACH = f"(SELECT limits FROM plaxqueue_tenant_state WHERE {HERE} AND tenant = '{EACH}')"


def state_of(tenant: str) -> str:
    """A join that adds a tenant's `held`, `held_until` and `limits`."""
    return f"""LEFT JOIN LATERAL (
        SELECT held, held_until, limits FROM plaxqueue_tenant_state
        WHERE {HERE} AND tenant = {tenant} LIMIT 1) AS state ON true"""


def _turns_of(tenant: str, priority: str = _PRIORITY) -> str:
    """Follows FROM: a line's turns, without its notes."""
    return f"""plaxqueue_turn
        WHERE primitive_id::text || queue || ' ' || tenant = {PRIMITIVE}::text || {QUEUE} || ' ' || {tenant}
        AND due_at > {NOTED} AND (is_task = %(tasks)s::bool AND priority = {priority}) IS TRUE"""


def _remove(ids: str) -> str:
    return f"""DELETE FROM plaxqueue_turn WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM plaxqueue_turn WHERE id = ANY({ids}) FOR UPDATE SKIP LOCKED))"""


_OWN_TURNS = f"""LATERAL (
    SELECT array_agg(id) AS ids, max(due_at) FILTER (WHERE due_at <= {NOW}) AS latest
    FROM {_turns_of("line.tenant")}) AS own"""

SURVEY = f"""
    WITH due AS MATERIALIZED (SELECT g0 AS priority, first FROM {_DUE_PRIORITIES} AND {TRY_SHARE_LOCK}),
    untenanted AS MATERIALIZED (
        SELECT priority FROM plaxqueue_job
        WHERE {_KIND} AND status = 'ready' AND NOT parked AND run_at <= {NOW}
            AND priority * -1 = {_EVERY_PRIORITY}
        ORDER BY priority * -1, run_at, id LIMIT 1
    ),
    joined AS (
        INSERT INTO {_COLUMNS}
        SELECT {_VALUES}, priority, '{NO_TENANT}', {NOW} FROM untenanted JOIN due USING (priority)
        WHERE (SELECT true FROM {_turns_of(f"'{NO_TENANT}'", "due.priority")} LIMIT 1) IS NULL
    )
    SELECT priority, first = {NOTED}, (SELECT priority FROM untenanted), {LIMITS_OF_EACH}
    FROM due ORDER BY 1 DESC"""

_NOTES = f"{_ROUND} AND due_at = {NOTED}"
# It hops from tenant to tenant, so a million notes of one keep no other waiting.
USE_NOTES = f"""
    WITH noted AS MATERIALIZED (
        SELECT g0 AS tenant FROM {first_of_each("plaxqueue_turn", _NOTES, ("tenant",), "due_at")} AS each
        LIMIT {MAX_BATCH}
    ),
    lines AS MATERIALIZED (
        SELECT tenant, ids, latest, run_at, row_number() OVER (ORDER BY run_at, head.id) AS position
        FROM noted AS line {_HEAD}, {_OWN_TURNS}
    ),
    used AS (
        DELETE FROM plaxqueue_turn WHERE ctid = ANY(ARRAY(
            SELECT note.ctid FROM noted AS line, LATERAL (
                SELECT ctid FROM plaxqueue_turn WHERE {_NOTES} AND tenant = line.tenant
                LIMIT (SELECT {NOTES_AT_ONCE} / count(*) FROM noted) FOR UPDATE SKIP LOCKED
            ) AS note
        )) RETURNING 1
    ),
    replaced AS ({_remove("ARRAY(SELECT unnest(ids) FROM lines)")}),
    added AS (
        INSERT INTO {_COLUMNS}
        SELECT {_VALUES}, {_PRIORITY}, tenant, coalesce(latest, CASE
            WHEN run_at > {NOW} THEN run_at
            ELSE greatest(run_at - interval '{HEAD_START} seconds', {EARLIEST})
                + position * interval '1 microsecond'
        END) FROM lines WHERE coalesce(latest, run_at) IS NOT NULL
    )
    SELECT count(*) = {MAX_BATCH} AND EXISTS (SELECT FROM used),
        date_part('epoch', min(run_at) FILTER (WHERE run_at > {NOW}) - {NOW})
    FROM lines"""

PAGE = f"""
    SELECT line.tenant, line.due_at, array_to_string(ids, ','), line.due_at < latest,
        date_part('epoch', head.run_at), head.id,
        CASE WHEN {HELD} THEN date_part('epoch', coalesce(held_until, 'infinity')) END, limits,
        (SELECT date_part('epoch', {NOW}))
    FROM (
        SELECT * FROM (
            SELECT tenant, due_at FROM plaxqueue_turn
            WHERE {_ROUND} AND (due_at, tenant) > (%(after)s::timestamptz, %(tenant)s::text)
                AND due_at <= {NOW}
            ORDER BY due_at, tenant LIMIT (SELECT %(limit)s::int)
        ) AS page LIMIT {MAX_BATCH}
    ) AS line {_HEAD} {state_of("line.tenant")}, {_OWN_TURNS}
    ORDER BY line.due_at, line.tenant"""

REPLACE = f"""
    WITH replaced AS ({_remove("(SELECT %(ids)s::bigint[])::bigint[]")})
    INSERT INTO {_COLUMNS} SELECT {_VALUES}, {_PRIORITY}, tenant, to_timestamp(due)
    FROM unnest(%(tenants)s::text[], %(due)s::float8[]) AS given (tenant, due)"""

LOOK_AGAIN = f"""
    INSERT INTO {_COLUMNS} SELECT DISTINCT primitive_id, queue, is_task, priority, tenant, {NOTED}
    FROM plaxqueue_turn WHERE {HERE} AND due_at <= {from_now(str(LONGEST_SLEEP))}
        AND %(tenant)s::text IN (tenant, '{EACH}') AND tenant <> '{NO_TENANT}'"""


class Turn(NamedTuple):
    """A due turn. Times but `due_at` are in epoch seconds."""

    tenant: str
    due_at: datetime
    #: Of all the line's turns, joined by commas.
    ids: str
    #: Whether the line has a later turn that is due.
    superseded: bool
    #: The line's first job, if it has any.
    head_at: float | None
    head_id: int | None
    #: Infinite for a hold with no end.
    held_until: float | None
    limits: dict[str, Any] | None
    now: float


class Priority(NamedTuple):
    """A priority at which turns are due."""

    priority: int
    has_notes: bool
    #: The highest priority at which a job with no tenant is due.
    untenanted: int | None
    limits_of_each: dict[str, Any] | None


def survey(address: Address, tasks: bool) -> list[Priority]:
    """Highest first. If jobs with no tenant are due at one of these, it gives them a turn."""
    return [Priority(*row) for row in execute(address.using, SURVEY, address.params(tasks=tasks))]


class Round:
    """The turns of one queue, kind and priority."""

    def __init__(self, address: Address, tasks: bool, priority: int) -> None:
        self._using, self._params = address.using, address.params(tasks=tasks, rank=-priority)

    def use_notes(self) -> tuple[bool, float | None]:
        """Give turns to a batch of noted lines.

        Return whether more may be left, and the seconds until the first of those turns that is not due.
        """
        [(more, wait)] = execute(self._using, USE_NOTES, self._params)
        return more, wait

    def page(self, after: Turn | None, limit: int) -> list[Turn]:
        start = {"after": after.due_at, "tenant": after.tenant} if after else _FIRST
        return list(map(Turn._make, execute(self._using, PAGE, self._params | start | {"limit": limit})))

    def replace(self, moves: Sequence[tuple[Turn, float | None]]) -> None:
        """Give each line a turn at another time, or none."""
        kept = [(turn.tenant, due) for turn, due in moves if due is not None]
        params = {
            "ids": array(turn.ids for turn, _ in moves),
            "tenants": [tenant for tenant, _ in kept],
            "due": array(due for _, due in kept),
        }
        execute(self._using, REPLACE, self._params | params)


_FIRST = {"after": datetime(1970, 1, 1, microsecond=1, tzinfo=UTC), "tenant": ""}


def look_again(address: Address, tenant: str) -> None:
    """Note the lines of a tenant, or of each, that an earlier hold or rate may be keeping back."""
    execute(address.using, LOOK_AGAIN, address.params(tenant=tenant))
