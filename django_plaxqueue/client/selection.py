"""Many finished jobs at once, in bounded batches."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from django_plaxqueue.client.twins import twin
from django_plaxqueue.store.jobs import actions
from django_plaxqueue.store.jobs.actions import OperatorAction, Step
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.durations import Duration

if TYPE_CHECKING:
    from django_plaxqueue.models.job import JobQuerySet

BATCH = 10_000


class Selection:
    """The done or dead jobs of a queue that matched up to a moment. Jobs that finish later are not in it."""

    def __init__(self, address: Address, jobs: "JobQuerySet") -> None:
        self._address, self._jobs = address, jobs

    def count(self) -> int:
        return self._jobs.count()

    def requeue(self, spread: Duration | None = None) -> int:
        """Make them ready, at random times over `spread`, and return how many.

        A job whose dedupe key another job holds stays as it is.
        """
        return self._change_all("requeue", spread)

    def discard(self) -> int:
        """Remove them, and return how many."""
        return self._change_all("discard")

    def step(
        self,
        action: OperatorAction,
        after: str | None = None,
        *,
        limit: int = BATCH,
        spread: Duration | None = None,
    ) -> Step:
        """Do one batch of a requeue, discard or purge, for a caller that shows progress."""
        scalars.choice(action, "action", ("requeue", "discard", "purge"))
        seconds = 0.0 if spread is None else durations.seconds(spread, "spread")
        limit = scalars.whole(limit, "limit", 1, 100_000)
        return actions.batch(self._address, action, self._jobs, limit, after, spread=seconds)

    acount = twin(count)
    arequeue = twin(requeue)
    adiscard = twin(discard)
    astep = twin(step)

    def _steps(self, action: OperatorAction, after: str | None = None, **options: Any) -> Iterator[Step]:
        """Call step() until no job is left."""
        while True:
            yield (step := self.step(action, after, **options))
            if not (after := step.next):
                return

    def _change_all(self, action: OperatorAction, spread: Duration | None = None) -> int:
        return sum(step.changed for step in self._steps(action, spread=spread))

    def _where(self, condition: Any) -> "Selection":
        return Selection(self._address, self._jobs.filter(condition))
