"""A job that a consumer has received."""

import json
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from django_plaxqueue.client.locator import Locator
from django_plaxqueue.client.settling import Settling, describe, encode_progress
from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.jobs import claimed, leases
from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.store.jobs.settle import Action, Outcome, settle
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import durations, receipts
from django_plaxqueue.values.bodies import Codec
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.records import Record

#: progress() writes at most once in this many seconds.
PROGRESS_EVERY = 0.5

_UNREAD = object()
# PostgreSQL has checked the text, so the checks that json.loads() adds would be wasted.
_parse = json.JSONDecoder().raw_decode
TOKEN, BODY = AT["token"], AT["body"]


def _column(name: str) -> Any:
    position = AT[name]
    return property(lambda job: job._row[position])


class ReceivedJob:
    """A claimed job. Its body and meta are parsed on first use, and no attribute runs a query."""

    # Defaults live on the class, since a worker makes tens of thousands of these a second.
    _body: Any = _UNREAD
    _meta: dict[str, Any] | None = None
    _progress: tuple[float, float | None, str | None] | None = None
    _progress_at = -PROGRESS_EVERY

    id: int = _column("id")
    attempts: int = _column("attempts")
    max_attempts: int | None = _column("max_attempts")
    priority: int = _column("priority")
    last_error: str | None = _column("last_error")
    task: str | None = _column("task")
    tenant: str | None = _column("tenant")

    def __init__(self, address: Address, row: Row, codec: Codec | None) -> None:
        self._address, self._row, self._codec = address, row, codec

    def __repr__(self) -> str:
        return f"<Job {self.id} in {self.queue}, attempt {self.attempts}>"

    @property
    def queue(self) -> str:
        return self._address.queue

    @property
    def body(self) -> Any:
        if self._body is _UNREAD:
            value = _parse(self._row[BODY].lstrip())[0]
            self._body = value if self._codec is None else self._codec.decode(value)
        return self._body

    @property
    def meta(self) -> dict[str, Any]:
        if self._meta is None:
            self._meta = json.loads(self._row[AT["meta"]] or "{}")
        return self._meta

    @property
    def receipt(self) -> str:
        """Settles the job from any process. It is empty for a job from take(), which is done already."""
        token = self._row[TOKEN]
        return receipts.join(self.id, token) if token else ""

    @property
    def data(self) -> Record:
        """The job's record as it was when received."""
        return claimed.record(self._address, self._row)

    @property
    def slot(self) -> datetime | None:
        """For a scheduled job, the time that it was scheduled for."""
        return self.data.slot

    @property
    def stopping(self) -> bool:
        """Under a worker: whether it is shutting down, or this job was cancelled."""
        return False

    def ack(self, result: Any = None) -> None:
        self._settle(lambda queue: queue.ack(self.receipt, result))

    def retry(self, delay: Duration | None = None, error: object = None) -> None:
        if self._has_retry_left():
            self._settle(lambda queue: queue.retry(self.receipt, delay, error))
        else:
            durations.seconds(0 if delay is None else delay, "delay")
            self.dead_letter("The task asked for a retry, and has none left." if error is None else error)

    def dead_letter(self, error: object) -> None:
        self._settle(lambda queue: queue.dead_letter(self.receipt, error))

    def snooze(self, delay: Duration) -> None:
        self._settle(lambda queue: queue.snooze(self.receipt, delay))

    def delete(self) -> None:
        self._settle(lambda queue: queue.delete(self.receipt))

    def archive(self) -> None:
        self._settle(lambda queue: queue.archive(self.receipt))

    def heartbeat(self, extend: Duration | None = None) -> None:
        self._flush_progress()
        self._touch(lambda queue: queue.heartbeat(self.receipt, extend))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Record how far the job has got. Call it freely: writes are throttled."""
        encode_progress(done, total, message)
        self._progress = (done, total, message)
        if time.monotonic() >= self._progress_at + PROGRESS_EVERY:
            self._flush_progress()

    aack = twin(ack)
    aretry = twin(retry)
    adead_letter = twin(dead_letter)
    asnooze = twin(snooze)
    adelete = twin(delete)
    aarchive = twin(archive)
    aheartbeat = twin(heartbeat)
    aprogress = twin(progress)

    def _has_retry_left(self) -> bool:
        """The store enforces `max_attempts`. A task's `retries` are known only to its worker."""
        return True

    def _decoding_error(self) -> Exception | None:
        try:
            self.body  # noqa: B018
        except Exception as error:
            return error
        return None

    def _flush_progress(self) -> None:
        latest, self._progress = self._progress, None
        if latest:
            self._progress_at = time.monotonic()
            self._touch(lambda queue: queue.progress(self.receipt, *latest))

    def _settle(self, call: Callable[[Settling], None]) -> None:
        self._flush_progress()
        call(self._queue())

    def _touch(self, call: Callable[[Settling], None]) -> None:
        """Make a change that leaves the job leased."""
        call(self._queue())

    def _queue(self) -> Settling:
        return Settling(Locator(self._address.using, self._address.primitive), self.queue)


def settle_all(jobs: Sequence[ReceivedJob], action: Action, **fields: Any) -> None:
    """Apply one action to those of a queue's jobs that are still leased."""
    if leased := [Outcome(job.id, job._row[TOKEN], **fields) for job in jobs if job._row[TOKEN]]:
        settle(jobs[0]._address, action, leased)


def finish_as_taken(jobs: Sequence[ReceivedJob]) -> None:
    """Ack jobs that take() leased only in order to decode them, and drop their receipts."""
    settle_all(jobs, "ack")
    for job in jobs:
        job._row = (*job._row[:TOKEN], None, *job._row[TOKEN + 1 :])


def decode_or_fail(job: ReceivedJob) -> bool:
    """Return whether the body decodes. If it does not, this attempt has failed."""
    if (error := job._decoding_error()) is not None:
        settle_all([job], "retry", **describe(error))
    return error is None


def lease_is_live(job: ReceivedJob, *, renew: bool) -> bool:
    lease = job.id, job._row[TOKEN]
    if renew:
        return leases.heartbeat(job._address, *lease, None)
    return leases.states(job._address, [Outcome(*lease)])[lease] == "live"
