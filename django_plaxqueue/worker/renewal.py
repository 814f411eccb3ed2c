"""Renewing the leases of a table of attempts, and revoking the attempts whose jobs are no longer theirs."""

import time

from django_plaxqueue import conf
from django_plaxqueue.store.jobs import leases
from django_plaxqueue.worker.shared import RUNNING, Entry, SharedAttempts

#: How often to look at the table.
TICK = 0.05
#: How soon a running job learns that it was cancelled.
CHECK_EVERY = 0.5


class Renewal:
    def __init__(self, using: str, shared: SharedAttempts) -> None:
        self.using, self._shared = using, shared
        self._checked_at = 0.0
        #: By serial number.
        self._renewed_at: dict[int, float] = {}
        self._entries: list[Entry] = []
        self._due: list[Entry] = []

    def needed(self) -> bool:
        """Look at the table, and return whether to call run(). Quick jobs never need it."""
        now = time.monotonic()
        age = min(CHECK_EVERY, self._shared.shortest_lease() / 3)
        self._entries = list(self._shared.entries(claimed_before=now - age))
        self._due = [each for each in self._entries if now > self._last_renewal(each) + each.lease / 3]
        return bool(self._due) or any(
            each.state in RUNNING and now > self._checked_at + CHECK_EVERY for each in self._entries
        )

    def run(self) -> None:
        self._checked_at = now = time.monotonic()
        held, due = ([(each.id, each.token) for each in some] for some in (self._entries, self._due))
        renewed, lost = leases.renew_claims(self.using, held, due)
        # A due lease that is neither renewed nor lost was locked, and is tried again at the next tick.
        over = renewed | (lost & set(due))
        self._renewed_at = {
            each.serial: now if (each.id, each.token) in over else self._last_renewal(each)
            for each in self._entries
        }
        for each in self._entries:
            if (each.id, each.token) in lost:
                self._shared.revoke(each, stop_by=now + conf.settings().cancel_grace)

    def _last_renewal(self, entry: Entry) -> float:
        return self._renewed_at.get(entry.serial, entry.claimed_at)
