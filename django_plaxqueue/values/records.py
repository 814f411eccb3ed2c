"""What a program sees of a stored job."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Generic, TypeVar
from uuid import UUID

from django_plaxqueue.values import result_ids
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS

T = TypeVar("T")

# Values of error_type that are not the name of an exception class.
CANCELLED = "cancelled"
EXPIRED = "expired"
LEASE_EXPIRED = "lease expired"
WORKER_DIED = "worker died"
UNKNOWN_TASK = "unknown task"

#: The only name in the object that is stored in place of a result which is too large, or is not JSON.
NOT_STORED = "not_stored"

#: The prefix of the concurrency key that the store gives to a debounced job which has none of its own.
DERIVED_KEY = "plaxqueue-debounce:"


@dataclass(frozen=True, slots=True)
class Record:
    """A job at one moment. The body is the stored JSON value, without any codec."""

    id: int
    body: Any
    attempts: int
    max_attempts: int | None
    priority: int
    run_at: datetime
    task: str | None
    meta: dict[str, Any]
    last_error: str | None
    error_type: str | None
    errors: list[dict[str, Any]]
    result: Any
    progress: dict[str, Any] | None
    dedupe_key: str | None
    idempotency_key: str | None
    concurrency_key: str | None
    slot: datetime | None
    created_at: datetime
    lease_until: datetime | None
    started_at: datetime | None
    updated_at: datetime
    completed_at: datetime | None
    status: str
    worker: str | None
    queue: str
    primitive_id: UUID
    #: The random part of a task's result id.
    result_secret: str | None = field(default=None, repr=False)
    expires_at: datetime | None = None
    debounce_key: str | None = None
    tenant: str | None = None
    #: How many attempts ended because their lease expired or their process died.
    lost: int = 0
    #: While a workflow waits, the name of that step.
    waiting_for: str | None = None

    def __post_init__(self) -> None:
        # An empty meta or list of errors is stored as NULL, which takes no space.
        object.__setattr__(self, "meta", self.meta or {})
        object.__setattr__(self, "errors", self.errors or [])
        if self.debounce_key and (self.concurrency_key or "").startswith(DERIVED_KEY):
            object.__setattr__(self, "concurrency_key", None)

    @property
    def allowed_attempts(self) -> int | None:
        """The N of "attempt 2 of N". For a task: one, plus its `retries`, plus those lost to crashes."""
        if not self.task or self.max_attempts is None or self.max_attempts < DEFAULT_MAX_ATTEMPTS:
            return self.max_attempts
        # A task is enqueued with its retries plus DEFAULT_MAX_ATTEMPTS spare attempts, for crashes.
        retries = self.max_attempts - DEFAULT_MAX_ATTEMPTS
        # A deploy may have raised `retries` since the enqueue.
        return max(min(1 + retries + self.lost, self.max_attempts), self.attempts)

    @property
    def result_id(self) -> str | None:
        """For a task, the id of its TaskResult."""
        return result_ids.join(self.id, self.result_secret) if self.task else None


RECORD_FIELDS = tuple(each.name for each in fields(Record))


def label(id: int, queue: str, task: str | None) -> str:
    """How a log line names a job."""
    return f"Job {id} ({task}) in queue {queue}" if task else f"Job {id} in queue {queue}"


@dataclass(frozen=True, slots=True)
class ArchivedRecord:
    id: int
    job_id: int
    queue: str
    body: Any
    meta: dict[str, Any] | None
    task: str | None
    priority: int
    attempts: int
    max_attempts: int | None
    result: Any
    created_at: datetime
    archived_at: datetime
    tenant: str | None = None


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """Pass `next` as `after` for the following page. It is None on the last one."""

    data: list[T]
    next: str | None

    def __iter__(self) -> Iterator[T]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> T:
        return self.data[index]
