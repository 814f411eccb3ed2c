"""Folding samples into roll-ups, and reading them back."""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeAlias
from uuid import UUID

from django_plaxqueue.store.db.database import after_commit, execute
from django_plaxqueue.store.queries.scopes import GIVEN_QUEUES, IN_QUEUE, given_queues
from django_plaxqueue.store.statements import NOW, Address, from_now

OUTCOMES = ("done", "retry", "dead", "lost", "unknown")
#: By `step`, the length of a span in seconds: how long such spans are kept (15 minutes to a week).
KEPT = {15: 900, 60: 3600, 1800: 86_400, 10_800: 604_800}
FINEST = min(KEPT)
#: The totals of a queue that has been idle for this long are forgotten.
TOTALS_KEPT = 30 * 86_400
#: A histogram's buckets to each doubling of the time. A percentile is then within 9%.
RESOLUTION = 4
BATCH = 5000
#: A task's name is cut to this length, so that it fits in an index entry.
LONGEST_TASK = 500
#: Where no worker runs, a consumer folds the samples after this many claims.
CLAIMS_TO_A_FOLD = 400

# Each process starts its count somewhere else, so that short-lived ones fold their share too.
_claims: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(os.getpid()))


#: The attempts that succeeded and that failed in each of the finest spans, oldest first.
Throughput: TypeAlias = list[tuple[int, int]]


class Span(NamedTuple):
    start: datetime
    done: int = 0
    retry: int = 0
    dead: int = 0
    lost: int = 0
    unknown: int = 0
    waits: Mapping[str, int] | None = None
    runs: Mapping[str, int] | None = None


def _floor(time: str, step: object) -> str:
    return f"date_bin({step} * interval '1 second', {time}, timestamptz 'epoch')"


def _each(template: str) -> str:
    return ", ".join(template.format(outcome) for outcome in OUTCOMES)


def _histogram(column: str) -> str:
    return f"""(
        SELECT jsonb_object_agg(bucket, n) FROM (
            SELECT floor(ln(greatest(seconds, 1e-5)::float8) * ({RESOLUTION} / ln(2::float8)))::int AS bucket,
                count(*) AS n
            FROM (SELECT unnest({column}) AS seconds) AS each GROUP BY 1
        ) AS buckets)"""


def added(histograms: str) -> str:
    """The sum of an array of histograms."""
    return f"""(
        SELECT jsonb_object_agg(key, n) FROM (
            SELECT key, sum(value::bigint) AS n
            FROM unnest({histograms}) AS one, jsonb_each_text(one) GROUP BY key
        ) AS buckets)"""


def _fold_into(table: str, by: tuple[str, ...] = (), latest: tuple[str, ...] = ()) -> str:
    """Two parts of a WITH: one adds `binned` to a table of roll-ups, and one drops its expired spans.

    The table has a row for each span, queue and value of `by`. Of each of `latest` it keeps the newest value.
    """
    owner = ", ".join(("primitive_id", "queue", *by))
    kept = "".join(f", {name}" for name in latest)
    newest = "".join(
        f", (array_agg({name} ORDER BY at DESC) FILTER (WHERE {name} IS NOT NULL))[1] AS {name}"
        for name in latest
    )
    replaced = "".join(f", {name} = coalesce(excluded.{name}, stored.{name})" for name in latest)
    return f"""
    {table}_folded AS (
        INSERT INTO {table} AS stored (step, {owner}, start, expires_at, {_each("{}")}, waits, runs{kept})
        SELECT step, {owner}, start, expires_at, {_each("{}")}, {added("waits")}, {added("runs")}{kept} FROM (
            SELECT step, {owner}, start, max(expires_at) AS expires_at,
                {_each("coalesce(sum(count) FILTER (WHERE outcome = '{0}'), 0) AS {0}")},
                array_agg(waits) FILTER (WHERE step > 0) AS waits,
                array_agg(runs) FILTER (WHERE step > 0) AS runs{newest}
            FROM binned, LATERAL ({_SPANS_OF_SAMPLE}) AS span (step, start, expires_at)
            WHERE expires_at > {NOW} GROUP BY step, {owner}, start
        ) AS spans
        ON CONFLICT (step, {owner}, start) DO UPDATE SET expires_at = excluded.expires_at,
            {_each("{0} = stored.{0} + excluded.{0}")},
            waits = {added("ARRAY[stored.waits, excluded.waits]")},
            runs = {added("ARRAY[stored.runs, excluded.runs]")}{replaced}
    ),
    {table}_expired AS (
        DELETE FROM {table} WHERE id = ANY(ARRAY(
            SELECT id FROM {table} WHERE (TABLE has_lock) AND expires_at <= {NOW}
            ORDER BY expires_at LIMIT {BATCH}
        )) AND (step > 0 OR ({owner}) NOT IN (SELECT {owner} FROM binned)) RETURNING 1
    )"""


_SPANS_OF_SAMPLE = f"""
    SELECT step, {_floor("at", "step")}, {_floor("at", "step")} + (kept + step) * interval '1 second'
    FROM (VALUES {", ".join(map(str, KEPT.items()))}) AS level (step, kept)
    UNION ALL SELECT 0, 'epoch', {_floor(from_now(str(TOTALS_KEPT)), 86_400)}"""

# Only the process that gets the lock does any work: two folds could deadlock on the same spans.
FOLD = f"""
    WITH has_lock AS MATERIALIZED (SELECT pg_try_advisory_xact_lock(hashtextextended('plaxqueue_rollup', 0))),
    taken AS (
        DELETE FROM plaxqueue_sample WHERE id = ANY(ARRAY(
            SELECT id FROM plaxqueue_sample WHERE (TABLE has_lock) ORDER BY id LIMIT {BATCH}
        )) RETURNING *
    ),
    binned AS MATERIALIZED (
        SELECT primitive_id, queue, left(coalesce(task, ''), {LONGEST_TASK}) AS task, at, outcome, count,
            error_type, {_histogram("waits")} AS waits, {_histogram("runs")} AS runs
        FROM taken
    ),
    {_fold_into("plaxqueue_rollup")}, {_fold_into("plaxqueue_task_rollup", ("task",), ("error_type",))}
    SELECT greatest(
        (SELECT count(*) FROM taken), (SELECT count(*) FROM plaxqueue_rollup_expired),
        (SELECT count(*) FROM plaxqueue_task_rollup_expired)
    )"""

SERIES = f"""
    SELECT start, {_each("coalesce({}, 0)")}, waits::text, runs::text
    FROM generate_series(%(count)s::int - 1, 0, -1) AS back,
        LATERAL (SELECT {_floor(from_now("-back * %(step)s::int"), "%(step)s::int")} AS start) AS span
    LEFT JOIN (
        SELECT * FROM plaxqueue_rollup
        WHERE step = %(step)s::int AND primitive_id = %(primitive)s AND queue = %(queue)s
    ) AS rollup USING (start) ORDER BY start"""

#: How many steps back a span is.
AGE = f"floor(date_part('epoch', {NOW} - start) / step)::bigint"

THROUGHPUTS = f"""
    SELECT (
        SELECT array_agg(ARRAY[{AGE}, done, retry + dead + lost])
        FROM plaxqueue_rollup WHERE step = {FINEST} AND {IN_QUEUE}
    ) FROM {GIVEN_QUEUES} ORDER BY position"""


def roll_up(using: str, batches: int = 10) -> None:
    """Fold the samples that are waiting, and drop the spans that have expired. Anyone may, at any time."""
    for _ in range(batches):
        if execute(using, FOLD)[0][0] < BATCH:
            return


def count_claim(using: str) -> None:
    """Count a claim made outside any worker, and fold after every so many, once the caller commits."""
    if next(_claims[using]) % CLAIMS_TO_A_FOLD == 0:
        after_commit(using, lambda: roll_up(using, batches=1))


def series(address: Address, step: int) -> list[Span]:
    """Every span that is kept at this step, oldest first. The last is still filling."""
    rows = execute(address.using, SERIES, address.params(step=step, count=KEPT[step] // step))
    return [Span(*row[:-2], *map(histogram, row[-2:])) for row in rows]


def throughputs(using: str, queues: Sequence[tuple[UUID, str]]) -> list[Throughput]:
    return [throughput(spans or ()) for (spans,) in execute(using, THROUGHPUTS, given_queues(queues))]


def throughput(spans: Iterable[Sequence[int]]) -> Throughput:
    by_age = {age: (done, failed) for age, done, failed in spans}
    return [by_age.get(age, (0, 0)) for age in reversed(range(KEPT[FINEST] // FINEST))]


def histogram(stored: str | None) -> dict[str, int] | None:
    return json.loads(stored) if stored else None


def percentile(histogram: Mapping[str, int] | None, share: float) -> float | None:
    """In seconds: the middle of the bucket that holds this share of the times."""
    buckets = sorted((int(bucket), count) for bucket, count in (histogram or {}).items())
    left = share * sum(count for _, count in buckets)
    for bucket, count in buckets:
        left -= count
        if left <= 0:
            return float(2 ** ((bucket + 0.5) / RESOLUTION))
    return None
