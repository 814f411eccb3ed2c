"""Claiming jobs. That is one statement, unless the statement finds that the queue needs more."""

from functools import partial

from django_plaxqueue.signals import claim_attempted
from django_plaxqueue.store.db.database import in_transaction, models, transaction
from django_plaxqueue.store.jobs import admission, claim_statement, expiry, limits, waking
from django_plaxqueue.store.jobs.allowance import Allowance
from django_plaxqueue.store.jobs.claim_request import Blocker, Claim, Request
from django_plaxqueue.store.jobs.claimed import AT, Row
from django_plaxqueue.store.jobs.settle import reclaim
from django_plaxqueue.store.jobs.tenant_claim import claim_in_turns
from django_plaxqueue.store.site_code import run_site_code
from django_plaxqueue.store.statements import Address

#: The checks of claim_statement that call for some work, after which the claim is made again.
_UPKEEP = ("expired leases", "expired jobs", "waits", "keys")
#: When to try again at `max_in_flight`. Nothing announces the end of another process's job.
FULL_WAIT = 0.05


def claim(address: Address, request: Request) -> Claim:
    """Claim due jobs in order, after reclaiming expired leases, waking workflows and admitting keyed jobs."""
    skip = [] if request.priority is None else [*_UPKEEP, *(["tenants"] if request.after else [])]
    more = False
    rows: list[Row] = []
    reason: str | None
    if request.freed_keys and not skip:
        reason = "keys"
    elif request.limited and skip:
        reason = Blocker.LIMITED
    else:
        rows, reason = claim_statement.run(address, request, request.count, skip)
    while reason in _UPKEEP:
        # Each of the others can free a key.
        skip = [*(name for name in skip if name != "keys"), reason]
        if reason == "expired leases":
            more |= all(reclaim(address) for _ in range(request.admit_rounds))
        elif reason == "expired jobs":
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
        if not limits.lock(address, request.lock_wait):
            return Claim(blocker=Blocker.BUSY)
        allowance = limits.of_queue(address)
        count = min(request.count, allowance.count, request.free + _prefetch(request, allowance))
        if count <= 0:
            blocker = Blocker.LIMITED if request.free else Blocker.NO_ROOM
            return Claim(blocker=blocker, wait=allowance.wait, limited=True)
        rows, reason = claim_statement.run(address, request, count, [*_UPKEEP, "limited"])
        found = _finish(address, request, count, rows, reason)
        if found.rows:
            got, at = len(found.rows), found.rows[-1][AT["started_at"]].timestamp()
            allowance.spend(got, at, max(got - request.free, 0), request.start_within)
            limits.record(address, allowance)
        if len(found.rows) == allowance.flight_left:
            found.blocker, found.wait = Blocker.LIMITED, FULL_WAIT
        elif len(found.rows) == count < request.count:
            found.blocker = Blocker.LIMITED
        found.limited = True
        return found


def _prefetch(request: Request, allowance: Allowance) -> int:
    """How many jobs the queue's limits let wait for a place.

    None unless a place is free to work through them: a job that is given back has still used up the rate.
    """
    if not request.free or request.start_within is None:
        return 0
    by_flight = max(allowance.flight_prefetch - request.free, request.soon)
    return max(min(by_flight, allowance.rate_prefetch - request.free), 0)
