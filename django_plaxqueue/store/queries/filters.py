"""Which jobs an operator means, across queues and primitives."""

from dataclasses import dataclass
from typing import Any

from django_plaxqueue.store.queries.scopes import Scope
from django_plaxqueue.store.statements import NOW


@dataclass(frozen=True, slots=True)
class JobFilter:
    """None matches anything, and an empty task or error_type matches its absence."""

    scope: Scope
    queue: str | None = None
    #: A job's status, "delayed" or "waiting". "ready" leaves those two out.
    status: str | None = None
    task: str | None = None
    error_type: str | None = None
    ids: tuple[int, ...] | None = None
    tenant: str | None = None

    def params(self, **more: Any) -> dict[str, Any]:
        ids = None if self.ids is None else list(self.ids)
        return self.scope.params(
            queue=self.queue, task=self.task, error=self.error_type, ids=ids, tenant=self.tenant, **more
        )


#: The `run_at` of a workflow that waits, and later than any that a caller can give. The job stays in the
#: claim index, where it keeps its concurrency key and no claim ever reaches it.
NEVER = "'9999-07-01 00:00+00'::timestamptz"
#: The three kinds of ready job. One that is waiting is a workflow.
DUE, DELAYED, WAITING = f"run_at <= {NOW}", f"run_at > {NOW} AND run_at < {NEVER}", f"run_at >= {NEVER}"
#: Spelled as in the index of dead letters by cause.
TASK, ERROR = "coalesce(task, '')", "coalesce(error_type, '')"
QUEUE_MATCHES = "(%(queue)s::text IS NULL OR queue = %(queue)s::text)"
TENANT_MATCHES = "(%(tenant)s::text IS NULL OR tenant = %(tenant)s::text)"


def cause_matches(task: str, error: str) -> str:
    return f"""(%(task)s::text IS NULL OR {task} = %(task)s::text)
        AND (%(error)s::text IS NULL OR {error} = %(error)s::text)"""


#: The filter, apart from its status, as a condition on jobs that were found some other way.
JOB_MATCHES = f"""primitive_id IN (SELECT id FROM scope) AND {QUEUE_MATCHES} AND {TENANT_MATCHES}
    AND {cause_matches(TASK, ERROR)} AND (%(ids)s::bigint[] IS NULL OR id = ANY(%(ids)s::bigint[]))"""
STATUS_MATCHES = f"""(%(status)s::text IS NULL
    OR CASE WHEN status <> 'ready' OR {DUE} THEN status WHEN {DELAYED} THEN 'delayed' ELSE 'waiting' END
        = %(status)s::text)"""
