"""Rows of every kind that no worker touches, and how they read through the public calls."""

import json
from dataclasses import asdict, is_dataclass

from django.db import connection

from django_plaxqueue import (
    Message,
    audit_entries,
    create_primitive,
    drain,
    get_primitive,
    get_queue,
    list_primitives,
    list_schedules,
    pause_schedule,
)
from django_plaxqueue.client.tokens import create_token, list_tokens, revoke_token
from tests.upgrade.ledger import PLACES, RATE, WINDOW
from tests.upgrade.site.queues import divide
from tests.waiting import wait_until

#: What `jsonb` or a careless decoder would change.
BODY = {"z": 2**70, "a": ["\0é😀", 1.0, None], "tenant": "not an option"}


def fill():
    """Return what a site would have kept (ids, receipts and secrets), and how everything reads now."""
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE ledger_write (name text)")
    get_queue("narrow").configure(max_in_flight=PLACES)
    get_queue("metered").configure(rate=f"{RATE}/{WINDOW}s")
    get_primitive().topics.subscribe("news", "subscriber")

    kept = {"results": tasks(), "tokens": tokens(), "receipts": every_status(get_queue("kept"))}
    pause_schedule("paused")
    every_status(get_queue("bulk"))
    divide.using(queue_name="bulk").enqueue(1, 1)

    jobs = create_primitive("jobs", group="kept")
    jobs.topics.subscribe("kept-news", "inbox")
    every_status(jobs.queue("kept"))
    jobs.snapshot("before")
    jobs.fork("paused").pause()
    jobs.queue("kept").send("after the snapshot")
    jobs.queue("held").hold()
    jobs.queue("held").configure(max_in_flight=3, rate="5/1h")
    return kept | {"read": read(kept)}


def every_status(queue):
    def received(body, lease="1d", **options):
        queue.send(body, priority=100, **options)
        [job] = queue.receive(lease=lease)
        return job

    received(BODY, idempotency_key="once", meta={"by": "sam"}).ack(BODY)
    received("archived").archive()
    received("dead").dead_letter(KeyError("no such user"))
    received("retried").retry("1d", OSError("try later"))
    queue.cancel(queue.send("cancelled").id)
    lapsed = received("lapsed", lease="1s")
    lapsed.heartbeat("1ms")
    [again] = wait_until(lambda: queue.receive(lease="1d"))
    again.snooze("1d")
    leased = received("leased", concurrency_key="k")
    leased.progress(1, 4, "resizing")
    queue.send_batch([Message("second", concurrency_key="k"), Message("third", concurrency_key="k")])
    queue.send(BODY, dedupe_key="waiting", priority=-5, max_attempts=None)
    queue.send("delayed", delay="1d")
    return {"live": leased.receipt, "lapsed": lapsed.receipt}


def tasks():
    ids = {"done": divide.enqueue(6, b=3).id, "dead": divide.enqueue(1, 0).id}
    drain("kept-tasks")
    return ids | {"ready": divide.enqueue(8, 2).id}


def tokens():
    revoked, secret = create_token("revoked")
    revoke_token(revoked.id)
    return {"revoked": secret, "active": create_token("active", topics=["news"], expires_in="30d")[1]}


def read(kept):
    """Each stored thing by a name, as JSON."""
    default, jobs = get_primitive(), get_primitive("jobs", group="kept")
    things = {}
    for primitive in [default, *list_primitives("kept")]:
        things[f"primitive {primitive.name}"] = primitive.info() if primitive is not default else None
        things[f"subscriptions of {primitive.name}"] = primitive.topics.subscriptions()
    for queue in (default.queue("kept"), default.queue("kept-tasks"), jobs.queue("kept")):
        things |= {f"job {job.id}": queue.get(job.id) for job in queue.jobs().data}
        things |= {f"archived job {job.id}": job for job in queue.archived().data}
    things["snapshots"], things["queue settings"] = jobs.snapshots(), jobs.queue("held").settings()
    things["queue counts"] = jobs.queues()
    things |= {f"schedule {each.name}": each for each in list_schedules() if each.name != "tick"}
    things |= {f"token {token.name}": token for token in list_tokens()}
    things |= {f"audit entry {entry.id}": entry for entry in audit_entries(group="kept", limit=100).data}
    for id in kept["results"].values():
        result = divide.get_result(id)
        names = ("id", "status", "args", "kwargs", "errors", "attempts", "enqueued_at", "finished_at")
        things[f"result {id}"] = {name: getattr(result, name) for name in names}
        things[f"value of result {id}"] = result.status == "SUCCESSFUL" and result.return_value
    return json.loads(
        json.dumps(things, default=lambda each: asdict(each) if is_dataclass(each) else str(each))
    )
