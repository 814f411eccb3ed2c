"""Settling by receipt."""

import traceback
from collections.abc import Callable, Iterable
from typing import Any

from django_plaxqueue import conf
from django_plaxqueue.client.base import QueueBase
from django_plaxqueue.client.twins import twin
from django_plaxqueue.errors import InvalidArgument, LeaseExpired, PlaxQueueError, ReceiptMismatch
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.store.jobs.settle import Action, Outcome, settle
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import bodies, durations, scalars
from django_plaxqueue.values.durations import Duration
from django_plaxqueue.values.receipts import split
from django_plaxqueue.values.records import NOT_STORED


def describe(error: object) -> dict[str, Any]:
    """An exception or a text as the error fields of an Outcome. It never fails."""
    if isinstance(error, BaseException):
        kind = type(error)
        try:
            text = "".join(traceback.format_exception(error)).rstrip()
        except OSError as trouble:  # Formatting imports modules, and the process may be out of descriptors.
            text = f"{kind.__qualname__}: its traceback could not be formatted: {trouble.strerror}"
        return {
            "error": scalars.storable(text),
            "error_type": scalars.storable(f"{kind.__module__}.{kind.__qualname__}", 200),
            "exception": error,
        }
    return {"error": None if error is None else scalars.storable(str(error))}


def encode_result(result: object) -> str | None:
    """A result as JSON. The work is done by now, so one that cannot be stored is replaced by the reason."""
    if result is None:
        return None
    try:
        return bodies.encode(result, conf.settings().max_body_bytes, "result")
    except PlaxQueueError as error:
        return bodies.encode({NOT_STORED: scalars.storable(str(error), 500)}, scalars.MAX_ERROR)


def encode_progress(done: float, total: float | None, message: str | None) -> str:
    for number in (done, 0 if total is None else total):
        if not isinstance(number, int | float) or isinstance(number, bool) or not 0 <= number < 1e18:
            raise InvalidArgument(f"progress() takes numbers from 0 up, not {scalars.show(number)}.")
    text = None if message is None else scalars.storable(str(message), 200)
    return bodies.encode({"done": done, "total": total, "message": text}, scalars.MAX_ERROR)


def _ack_all(address: Address, waiting: list[tuple[int, str]]) -> set[tuple[int, str]]:
    """Ack these ids and tokens, and return those that were live."""
    acked: set[tuple[int, str]] = set()
    # The store answers with ids, so a second receipt for the same job goes in a second round.
    while waiting:
        tokens = dict(waiting)
        changed = settle(address, "ack", [Outcome(*claim) for claim in sorted(tokens.items())])
        acked |= {(id, tokens[id]) for id in changed}
        waiting = [(id, token) for id, token in waiting if id not in changed and tokens[id] != token]
    return acked


class Settling(QueueBase):
    """Only the live receipt has any effect. Any other raises ReceiptMismatch or LeaseExpired."""

    def ack(self, receipt: str, result: Any = None) -> None:
        """Mark the job done."""
        self._settle("ack", receipt, result=encode_result(result))

    def retry(self, receipt: str, delay: Duration | None = None, error: object = None) -> None:
        """Deliver the job again after `delay` or a backoff. With no attempt left it goes dead."""
        seconds = None if delay is None else durations.seconds(delay, "delay")
        self._settle("retry", receipt, delay=seconds, **describe(error))

    def dead_letter(self, receipt: str, error: object) -> None:
        """Mark the job dead. It stays in its queue."""
        self._settle("dead_letter", receipt, **describe(error))

    def snooze(self, receipt: str, delay: Duration) -> None:
        """Deliver the job again after `delay`, with this attempt given back."""
        self._settle("snooze", receipt, delay=durations.seconds(delay, "delay"))

    def delete(self, receipt: str) -> None:
        """Remove the job."""
        self._settle("delete", receipt)

    def archive(self, receipt: str) -> None:
        """Move the job to the archive."""
        self._settle("archive", receipt)

    def heartbeat(self, receipt: str, extend: Duration | None = None) -> None:
        """End the lease `extend` from now (by default its first length), and never sooner than before."""
        seconds = None if extend is None else durations.seconds(extend, "extend", positive=True)
        self._change(receipt, lambda address, id, token: leases.heartbeat(address, id, token, seconds))

    def progress(
        self, receipt: str, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Record how far the job has got."""
        text = encode_progress(done, total, message)
        self._change(receipt, lambda address, id, token: leases.progress(address, id, token, text))

    def ack_batch(self, receipts: Iterable[str]) -> list[str]:
        """Ack the live receipts in one statement, and return the others."""
        if isinstance(receipts, str) or not isinstance(receipts, Iterable):
            raise InvalidArgument("ack_batch() takes a list of receipts. For one, use ack().")
        given = [(receipt, split(receipt)) for receipt in receipts]
        claims = [claim for _, claim in given if claim]
        acked = self.locator.change(self.name, lambda address: _ack_all(address, claims))
        return [receipt for receipt, claim in given if claim not in acked]

    aack = twin(ack)
    aretry = twin(retry)
    adead_letter = twin(dead_letter)
    asnooze = twin(snooze)
    adelete = twin(delete)
    aarchive = twin(archive)
    aheartbeat = twin(heartbeat)
    aprogress = twin(progress)
    aack_batch = twin(ack_batch)

    def _settle(self, action: Action, receipt: str, **fields: Any) -> None:
        self._change(
            receipt, lambda address, id, token: settle(address, action, [Outcome(id, token, **fields)])
        )

    def _change(self, receipt: str, change: Callable[[Address, int, str], object]) -> None:
        """`change` gets the receipt's id and token, and returns something false if they are not live."""
        if not (claim := split(receipt)):
            raise ReceiptMismatch(
                "This is not a receipt that a receive gave out. A job from take() has none."
            )
        if self.locator.change(self.name, lambda address: change(address, *claim)):
            return
        if leases.states(self.locator.last_known(self.name), [Outcome(*claim)])[claim] == "expired":
            raise LeaseExpired(f"The lease on job {claim[0]} ran out. Use a longer lease, or heartbeat().")
        raise ReceiptMismatch(
            f"This is not the live receipt of job {claim[0]} in queue {self.name}. "
            "The job may have been settled or cancelled already."
        )
