"""Renewing the leases on a board, and marking the jobs that are no longer its child's."""

import math
import time

from django_plaxqueue.store.jobs import leases
from django_plaxqueue.worker.board import WAITING, Board

#: How often to look at a board.
TICK = 0.05
#: How soon a running job learns that it was cancelled.
CHECK_EVERY = 0.5


class Renewal:
    def __init__(self, using: str, worker: str, board: Board) -> None:
        self.using, self.worker, self.board = using, worker, board
        self.checked_at = 0.0
        #: By job id and time of claim.
        self.renewed_at: dict[tuple[int, float], float] = {}
        self.slots: dict[tuple[int, float], int] = {}
        self.due: list[int] = []

    def needed(self) -> bool:
        """Look at the board, and return whether to call run(). Quick jobs never need it."""
        board, now = self.board, time.monotonic()
        self.slots, self.due, check = {}, [], False
        for slot, id in board.jobs():
            claimed_at = board.claimed_at[slot]
            if claimed_at == math.inf or now - claimed_at < TICK or board.is_revoked(slot):
                continue
            if board.ids[slot] != id:
                continue  # The slot has just changed hands, so the time may be another job's.
            self.slots[id, claimed_at] = slot
            if now > self.renewed_at.get((id, claimed_at), claimed_at) + board.lease[slot] / 3:
                self.due.append(id)
            check |= board.state[slot] > WAITING and now > max(claimed_at, self.checked_at) + CHECK_EVERY
        return check or bool(self.due)

    def run(self) -> None:
        self.checked_at = now = time.monotonic()
        found = leases.renew(self.using, self.worker, [id for id, _ in self.slots], self.due)
        renewed, lost = map(set, found)
        self.renewed_at = {
            job: now if job[0] in renewed else self.renewed_at.get(job, job[1]) for job in self.slots
        }
        # The child may have lost a job and claimed it again. Only the latest claim is then live.
        latest = dict(sorted(self.slots))
        for (id, claimed_at), slot in self.slots.items():
            if id in lost or claimed_at < latest[id]:
                self.board.revoked[slot] = claimed_at
