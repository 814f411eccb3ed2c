"""Claiming jobs. That is one statement, unless the statement finds that the queue needs more."""

from functools import partial

from django_plaxqueue.signals import claim_attempted
from django_plaxqueue.store.callbacks import run_site_code
from django_plaxqueue.store.db.database import in_transaction, models, transaction
from django_plaxqueue.store.jobs import admission, claim_statement, expiry, limits, waking
from django_plaxqueue.store.jobs.claim_request import Blocker as Blocker
from django_plaxqueue.store.jobs.claim_request import Claim as Claim
from django_plaxqueue.store.jobs.claim_request import Request as Request
from django_plaxqueue.store.jobs.claimed import AT as AT
from django_plaxqueue.store.jobs.claimed import Row as Row
from django_plaxqueue.store.jobs.claimed import held_by as held_by
from django_plaxqueue.store.jobs.settle import reclaim
from django_plaxqueue.store.jobs.tenant_claim import claim_in_turns
from django_plaxqueue.store.statements import Address

#: The checks of claim_statement that call for some work, after which the claim is made again.
_UPKEEP = ("expired", "overdue", "waits", "keys")


def claim(address: Address, request: Request) -> Claim:
    """Claim due jobs in order, after reclaiming expired leases, waking workflows and admitting keyed jobs."""
    skip = [] if request.priority is None else [*_UPKEEP, *(["tenants"] if request.after else [])]
    more = False
    rows, reason = claim_statement.run(address, request, request.count, skip)
    while reason in _UPKEEP:
        skip.append(reason)
        if reason == "expired":
            more |= all(reclaim(address) for _ in range(request.admit_rounds))
        elif reason == "overdue":
            expiry.expire(address)  # One batch. The claim passes over any others, which upkeep removes.
        elif reason == "waits":
            more |= all(waking.wake(address) for _ in range(request.admit_rounds))
        else:
            enough = request.count if in_transaction(address.using) else None
            more |= admission.admit(address, enough, request.admit_rounds)
        rows, reason = claim_statement.run(address, request, request.count, skip)
    if reason == Blocker.LIMITED:
        found = _claim_within_limits(address, request)
    else:
        found = _finish(address, request, request.count, rows, reason)
    if more and not found.blocker:
        found.blocker = Blocker.ADMITTING
    if claim_attempted.has_listeners(models.Job):
        run_site_code(partial(claim_attempted.send, models.Job, queue=address.queue, count=len(found.rows)))
    return found


def _finish(address: Address, request: Request, count: int, rows: list[Row], reason: str | None) -> Claim:
    if reason == "tenants":
        return claim_in_turns(address, request, count)
    return Claim(rows, Blocker(reason) if reason else None)


def _claim_within_limits(address: Address, request: Request) -> Claim:
    with transaction(address.using):
        if not limits.lock(address, request.patience):
            return Claim(blocker=Blocker.BUSY)
        allowance = limits.of_queue(address)
        count = min(request.count, request.free, allowance.count)
        if count <= 0:
            blocker = Blocker.LIMITED if request.free else Blocker.NO_ROOM
            return Claim(blocker=blocker, wait=allowance.wait, limited=True)
        rows, reason = claim_statement.run(address, request, count, [*_UPKEEP, "limited"])
        found = _finish(address, request, count, rows, reason)
        if found.rows:
            allowance.spend(len(found.rows), found.rows[-1][AT["started_at"]].timestamp())
            limits.record(address, allowance)
        if len(found.rows) == count < request.count:
            found.blocker = Blocker.LIMITED
        found.limited = True
        return found
