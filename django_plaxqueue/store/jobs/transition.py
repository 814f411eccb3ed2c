"""The builder of every statement that adds jobs, removes them or changes their status.

The caller gives the change, and says from which statuses to which it leads. The builder adds what must
commit with it: the audit entry, the sample for the charts, the notes for jobs that are waiting, and the
record of each death.
Whatever else has to follow from a job's end belongs here too, so that no way of ending can miss it.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from django_plaxqueue.store.jobs import on_dead, parking, workflow_effects
from django_plaxqueue.store.statements import NOW, PRIMITIVE, QUEUE

#: Instead of a status, for a job that does not exist before the change, or after it.
ABSENT = frozenset({"absent"})
READY, LEASED, DONE, DEAD = (frozenset({status}) for status in ("ready", "leased", "done", "dead"))
UNFINISHED, FINISHED = READY | LEASED, DONE | DEAD

#: Assignments that every change from `leased` to another status makes.
UNLEASE = f"token = NULL, lease_until = NULL, updated_at = {NOW}"


class Sample(NamedTuple):
    """What the charts count, as SQL over the changed rows. A NULL is left out."""

    outcome: str
    wait: str = "NULL"
    run: str = "NULL"
    error_type: str = "NULL"


@dataclass(frozen=True)
class Transition:
    #: An INSERT, UPDATE or DELETE on `plaxqueue_job AS job`, without RETURNING.
    change: str
    was: Set[str]
    becomes: Set[str]
    #: The audit entry's action. None where the caller audits a whole primitive in one entry.
    action: str | None
    sample: Sample | None = None
    #: By name, the columns of `changed` that the caller reads, beside `id`.
    returning: Mapping[str, str] = field(default_factory=dict)
    #: Named subqueries (`name AS (...)`) that the change reads, and those that read `changed`.
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    #: False where the caller knows that no job can be waiting because of these.
    notes: bool = True
    #: False where the caller knows that none of the jobs joins a tenant's line.
    tenants: bool = True
    #: Whether the jobs lie in several queues, and not just in that of the statement's parameters.
    many_queues: bool = False
    #: Whether the audit entry takes the parameter `detail`.
    detail: bool = False

    def select(self, result: str) -> str:
        """The statement. `result` is its final SELECT, which can read `changed`."""
        return f"WITH {', '.join(self._steps(self._audits()))} {result}"

    def returning_audit(self, columns: str) -> str:
        """A smaller statement, which returns these columns of the audit entry, or no row for no change."""
        [entry] = self._audits()
        return f"WITH {', '.join(self._steps([]))} {entry} RETURNING {columns}"

    @property
    def _ends_jobs(self) -> bool:
        return bool(self.was & UNFINISHED and self.becomes - UNFINISHED)

    @property
    def _kills_jobs(self) -> bool:
        return self.was <= UNFINISHED and "dead" in self.becomes

    @property
    def _may_park(self) -> bool:
        # A job that goes from leased back to ready keeps its concurrency key.
        return "ready" in self.becomes and self.was != LEASED

    @property
    def _may_run_out(self) -> bool:
        """Whether each job is either ready again or, with no attempt left, dead."""
        return self.becomes == READY | DEAD

    def _steps(self, audits: list[str]) -> list[str]:
        columns, effects = ["id"], list(audits)
        if self.many_queues:
            columns += ["primitive_id", "queue"]
        if self._may_run_out:
            columns.append("status")
        if self.sample:
            columns.append("task")
            effects.append(_sample(self.sample))
        if self.notes and self._ends_jobs:
            columns += [*parking.NOTE_COLUMNS, "tenant"]
            effects.append(parking.notes("changed", many_queues=self.many_queues, tenant="tenant"))
        if self.notes and self._may_park:
            columns += [*parking.NOTE_COLUMNS, "tenant", "parked", "run_at"]
            parked = "(SELECT * FROM changed WHERE parked) AS parked_jobs"
            effects.append(parking.notes(parked, "run_at", many_queues=self.many_queues, tenant="tenant"))
        if self.tenants and "ready" in self.becomes:
            columns += parking.TENANT_NOTE_COLUMNS
            effects.append(parking.tenant_notes("changed", many_queues=self.many_queues))
        if self._kills_jobs:
            columns += on_dead.JOB_COLUMNS
            effects.append(on_dead.record("changed"))
        if self._ends_jobs or self.becomes == ABSENT:
            columns += workflow_effects.COLUMNS
            effects += workflow_effects.effects(
                ends=self._ends_jobs, removes=self.becomes == ABSENT, audited=self.action is not None
            )
        missing = {name: f"job.{name}" for name in columns if name not in self.returning}
        returning = ", ".join(f"{sql} AS {name}" for name, sql in {**self.returning, **missing}.items())
        return [
            *self.before,
            f"changed AS ({self.change} RETURNING {returning})",
            *(f"effect{n} AS ({effect})" for n, effect in enumerate(effects)),
            *self.after,
        ]

    def _audits(self) -> list[str]:
        if self.action is None:
            return []
        rows = {self.action: "changed"}
        if self._may_run_out:
            rows = {
                self.action: "changed WHERE status = 'ready'",
                "dead_letter": "changed WHERE status = 'dead'",
            }
        return [audit(*each, many_queues=self.many_queues, detail=self.detail) for each in rows.items()]


def columns(*names: str) -> dict[str, str]:
    """For `returning`: columns of the job, as they are."""
    return {name: f"job.{name}" for name in names}


def assignments(values: Mapping[str, str]) -> str:
    return ", ".join(f"{column} = {value}" for column, value in values.items())


def audit(action: str, rows: str = "changed", *, many_queues: bool = False, detail: bool = False) -> str:
    """An INSERT of one audit entry for each queue that has any of the rows."""
    values = {
        "actor": "%(actor)s::text",
        "action": f"'{action}'",
        "primitive_id": "primitive_id" if many_queues else PRIMITIVE,
        "queue": "queue" if many_queues else QUEUE,
        "job_ids": "array_agg(id)",
    } | ({"detail": "%(detail)s::jsonb"} if detail else {})
    return f"""
        INSERT INTO plaxqueue_audit_entry ({", ".join(values)}) SELECT {", ".join(values.values())}
        FROM {rows} {"GROUP BY primitive_id, queue" if many_queues else "HAVING count(*) > 0"}"""


def _sample(sample: Sample) -> str:
    outcome, wait, run, error_type = sample
    return f"""
        INSERT INTO plaxqueue_sample (primitive_id, queue, outcome, task, error_type, count, waits, runs)
        SELECT {PRIMITIVE}, {QUEUE}, outcome, task, error_type, count(*),
            array_remove(array_agg(wait), NULL), array_remove(array_agg(run), NULL)
        FROM (
            SELECT {outcome}::text AS outcome, task, {error_type}::text AS error_type,
                {wait}::real AS wait, {run}::real AS run FROM changed
        ) AS attempts WHERE outcome IS NOT NULL GROUP BY outcome, task, error_type"""
