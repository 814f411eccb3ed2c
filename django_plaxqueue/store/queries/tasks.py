"""How each task's attempts have gone, from the roll-ups."""

from dataclasses import dataclass
from datetime import datetime

from django_plaxqueue.store.db.database import execute
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.store.queries.filters import QUEUE_MATCHES
from django_plaxqueue.store.queries.metrics import RECENT, Totals
from django_plaxqueue.store.queries.scopes import SCOPE, QueueName, Scope
from django_plaxqueue.store.statements import from_now


@dataclass(frozen=True, slots=True)
class TaskSummary(QueueName):
    """A task's attempts in one queue, over a period."""

    task: str
    runs: int
    failures: int
    #: Of the latest attempt that failed.
    error_type: str | None
    #: The median and the 95th percentile, in seconds.
    wait: tuple[float | None, float | None]
    run_time: tuple[float | None, float | None]


@dataclass(frozen=True, slots=True)
class TaskTotals(Totals):
    task: str


@dataclass(frozen=True, slots=True)
class Failing(QueueName):
    """A task whose attempts keep failing. With no name, it stands for the queue's plain jobs."""

    task: str
    failures: int
    since: datetime
    error_type: str | None


_SPANS = "scope JOIN plaxqueue_task_rollup ON primitive_id = scope.id"
_NAMES = 'scope.id, "group", name, queue'
_LAST_ERROR = "(array_agg(error_type ORDER BY start DESC) FILTER (WHERE error_type IS NOT NULL))[1]"

SUMMARIES = f"""
    WITH {SCOPE}
    SELECT id, "group", name, queue, task, done + failed, failed, error_type,
        {rollups.added("waits")}::text, {rollups.added("runs")}::text
    FROM (
        SELECT {_NAMES}, task, sum(done)::bigint AS done, sum(retry + dead + lost)::bigint AS failed,
            {_LAST_ERROR} AS error_type, array_agg(waits) AS waits, array_agg(runs) AS runs
        FROM {_SPANS} WHERE step = %(step)s::int AND {rollups.AGE} < %(count)s::int
            AND task <> '' AND {QUEUE_MATCHES} AND strpos(lower(task), lower(%(text)s::text)) > 0
        GROUP BY 1, 2, 3, 4, 5
    ) AS summed WHERE done + failed > 0"""

TOTALS = f"""
    WITH {SCOPE} SELECT {_NAMES}, {", ".join(rollups.OUTCOMES)}, task
    FROM {_SPANS} WHERE step = 0 AND task <> '' ORDER BY 2, 3, 4, task"""

# A span went well enough if at least one attempt in ten succeeded. Only the spans after the last such count.
FAILING = f"""
    WITH {SCOPE}, recent AS (
        SELECT {_NAMES}, task, start, done, retry, dead, error_type FROM {_SPANS}
        WHERE step = {rollups.FINEST} AND start > {from_now(str(-RECENT))}
    )
    SELECT id, "group", name, queue, task, sum(retry + dead)::bigint, min(start), {_LAST_ERROR} FROM (
        SELECT *, max(start) FILTER (WHERE done > 0 AND 9 * done >= retry + dead)
            OVER (PARTITION BY id, queue, task) AS went_well
        FROM recent WHERE (id, queue, task) IN (SELECT id, queue, task FROM recent WHERE retry > 0)
    ) AS spans WHERE went_well IS NULL OR start > went_well
    GROUP BY 1, 2, 3, 4, 5 HAVING sum(retry) >= %(least)s::int ORDER BY 6 DESC, 2, 3, 4, 5"""


def summaries(scope: Scope, queue: str | None, step: int, containing: str = "") -> list[TaskSummary]:
    """Over the period for which this step's spans are kept."""
    params = scope.params(queue=queue, step=step, count=rollups.KEPT[step] // step, text=containing)
    rows = execute(scope.using, SUMMARIES, params)
    return [TaskSummary(*row[:-2], *map(_percentiles, row[-2:])) for row in rows]


def totals(scope: Scope) -> list[TaskTotals]:
    return [TaskTotals(*row) for row in execute(scope.using, TOTALS, scope.params())]


def failing(scope: Scope, least: int) -> list[Failing]:
    """Those with at least so many retries since things last went well, the most failures first."""
    return [Failing(*row) for row in execute(scope.using, FAILING, scope.params(least=least))]


def _percentiles(stored: str | None) -> tuple[float | None, float | None]:
    histogram = rollups.histogram(stored)
    return rollups.percentile(histogram, 0.5), rollups.percentile(histogram, 0.95)
