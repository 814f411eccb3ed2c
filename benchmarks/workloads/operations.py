"""Every public operation, and how each interface asks for it.

Text may name the fields of what `needs` sets up: {id}, {receipt}, {name} and {primitive}. Over HTTP, a
path is below the queue unless it starts with a slash. In the admin, it is an action's URL.
"""

from dataclasses import dataclass
from typing import Any

import django_plaxqueue as package
from benchmarks import ledger
from django_plaxqueue import Message, get_primitive, get_queue
from django_plaxqueue.client import health, tokens

QUEUE, PRIMITIVE = get_queue("calls"), get_primitive("default")
[BODY] = ledger.bodies(1)
HERE, NAMED, SNAPSHOT = "/primitives/default", "/primitives/{name}", "/primitives/default/snapshots/all"


@dataclass
class Operation:
    name: str
    needs: str | None = None
    #: An owner or a function that finds it, a method's name, arguments, and perhaps last a dict of options.
    python: tuple[Any, ...] | None = None
    command: str | None = None
    #: Each of these is a text, or a text and the fields to send.
    http: Any = None
    mcp: Any = None
    admin: Any = None


def named(scene):
    return get_primitive(scene["name"])


def dead_of(owner):
    return lambda scene: (owner(scene) if callable(owner) else owner).queue("calls").select("dead")


def settling(name, tool=False, **fields):
    return Operation(
        name,
        "leased",
        (QUEUE, name, "{receipt}", *fields.values()),
        http=(f"POST {name.replace('_', '-')}", {"receipt": "{receipt}", **fields}),
        mcp=(f"queue_{name}", {"queue": "calls", "lease_token": "{receipt}", **fields}) if tool else None,
    )


def sending(key=None, value="same"):
    options = {key: value} if key else {}
    return Operation(
        f"send with {key}" if key else "send",
        python=(QUEUE, "send", "text", options),
        command="send calls 1" + (f" --{key.replace('_', '-')} {value}" if key else ""),
        http=("POST send", {"body": BODY, **options}),
        mcp=("queue_send", {"queue": "calls", "body": BODY, **options}),
    )


def listing(status):
    return Operation(
        f"list {status or 'all'} jobs",
        python=(QUEUE, "jobs", status),
        command="jobs calls" + (f" --status {status}" if status else ""),
        http="GET jobs" + (f"?status={status}" if status else ""),
        mcp=("queue_jobs", {"queue": "calls", "status": status}),
    )


def batch(count, name="", options=lambda n: {}):
    return Operation(
        f"send {count:,} {name}".strip(),
        python=(QUEUE, "send_batch", [Message(BODY, **options(n)) for n in range(count)]),
        http=("POST send-batch", {"messages": [{"body": BODY, **options(n)} for n in range(count)]}),
    )


def of_schedule(verb, needs=None):
    python, admin = (package, f"{verb}_schedule", "nightly"), f"schedule/{verb}/?name=nightly"
    return Operation(f"{verb} a schedule", needs, python, f"schedule {verb} nightly", admin=admin)


# fmt: off
SMALL = [
    *map(sending, (None, "idempotency_key", "dedupe_key", "concurrency_key")),
    batch(100),
    Operation("receive", "ready", (QUEUE, "receive"), http="POST receive",
        mcp=("queue_receive", {"queue": "calls"})),
    Operation("take", "ready", (QUEUE, "take"), http="POST take"),
    Operation("process", "ready", (QUEUE, "process", len)),
    *(settling(name, tool=True) for name in ("ack", "retry", "heartbeat")),
    settling("dead_letter", tool=True, error="failed"),
    settling("snooze", delay="1h"),
    settling("progress", done=1),
    *map(settling, ("delete", "archive")),
    Operation("ack_batch", "leased", (QUEUE, "ack_batch", ["{receipt}"]),
        http=("POST ack-batch", {"receipts": ["{receipt}"]})),
    Operation("get", "ready", (QUEUE, "get", "{id}"), "show {id}", "GET jobs/{id}"),
    Operation("cancel", "ready", (QUEUE, "cancel", "{id}"), "cancel calls {id}", "POST jobs/{id}/cancel",
        admin="job/cancel/?id={id}"),
    Operation("discard", "ready", (QUEUE, "discard", "{id}"), "discard calls {id} --noinput",
        "DELETE jobs/{id}", admin="job/discard/?id={id}"),
    Operation("requeue", "dead", (QUEUE, "requeue", "{id}"), "requeue calls {id}", "POST jobs/{id}/requeue",
        ("queue_requeue", {"queue": "calls", "job_id": "{id}"}), "deadletter/replay/?id={id}"),
    Operation("mend", "dead", (QUEUE, "requeue", "{id}", {"body": 1}),
        http=("POST jobs/{id}/requeue", {"body": 1}), admin=("job/mend/?id={id}", {"body": "1"})),
    Operation("replay from the archive", "archived", (QUEUE, "replay_archived", "{id}"), "replay calls {id}",
        "POST archived/{id}/replay", admin="archivedjob/replay/?id={id}"),
    Operation("purge one job", "old", (QUEUE, "purge", "done", "7d"),
        "purge calls done --older-than 7d --noinput", ("POST purge", {"status": "done", "older_than": "7d"}),
        admin="job/purge/?queue=calls"),
    *map(listing, (None, "ready", "leased", "done", "dead")),
    Operation("list the archive", None, (QUEUE, "archived"), "archived calls", "GET archived"),
    Operation("count a queue", None, (QUEUE, "count"), http="GET count"),
    Operation("count a primitive", None, (PRIMITIVE, "count"), http=f"GET {HERE}/count"),
    Operation("count all queues", None, (PRIMITIVE, "queues"), "queues", f"GET {HERE}/queues", "queue_list"),
    Operation("hold", None, (QUEUE, "hold"), "hold calls", "POST hold", admin="overview/hold/?queue=calls"),
    Operation("release", "held", (QUEUE, "release"), "release calls", "POST release",
        admin="overview/release/?queue=calls"),
    Operation("change limits", None, (QUEUE, "configure", {"reset": True}), "limits calls --reset",
        ("PATCH settings", {"reset": True}), admin=("overview/limits/?queue=calls", {"reset": "on"})),
    Operation("read limits", None, (QUEUE, "settings"), "limits calls", "GET settings"),
    Operation("subscribe", None, (PRIMITIVE.topics, "subscribe", "news", "calls"),
        "topic subscribe news calls", "PUT subscriptions/news",
        admin=("subscription/create/",
            {"topic": "news", "group": "default", "primitive": "default", "queue": "calls"})),
    Operation("unsubscribe", "subscribed", (PRIMITIVE.topics, "unsubscribe", "news", "calls"),
        "topic unsubscribe news calls", "DELETE subscriptions/news",
        admin="subscription/remove/?id={primitive}&topic=news&name=calls"),
    Operation("list subscriptions", "subscribed", (PRIMITIVE.topics, "subscriptions"), "topic list",
        f"GET {HERE}/subscriptions"),
    Operation("publish", "subscribed", (PRIMITIVE.topics, "publish", "news", "text"), "topic publish news 1",
        (f"POST {HERE}/topics/news/publish", {"body": BODY}),
        ("topic_publish", {"topic": "news", "body": BODY})),
    Operation("pause", None, (PRIMITIVE, "pause"), "primitive pause default", f"POST {HERE}/pause",
        admin="primitive/pause/?id={primitive}"),
    Operation("resume", "paused", (PRIMITIVE, "resume"), "primitive resume default", f"POST {HERE}/resume",
        admin="primitive/resume/?id={primitive}"),
    Operation("read a primitive", None, (PRIMITIVE, "info"), http=f"GET {HERE}"),
    Operation("list primitives", None, (package, "list_primitives"), "primitive list", "GET /primitives",
        "primitive_list"),
    Operation("create a primitive", None, (package, "create_primitive", "{name}"), "primitive create {name}",
        ("POST /primitives", {"name": "{name}"}),
        admin=("primitive/create/", {"group": "default", "name": "{name}"})),
    Operation("list snapshots", None, (PRIMITIVE, "snapshots"), "primitive snapshots default",
        f"GET {HERE}/snapshots"),
    Operation("read the audit log", None, (package, "audit_entries"), "audit", f"GET {HERE}/audit"),
    Operation("health or metrics", None, (health, "problems"),
        " --ignore ".join(["health", *health.KINDS]), "GET /metrics"),
    Operation("list workers", command="workers"),
    Operation("list schedules", None, (package, "list_schedules"), "schedule list"),
    Operation("sync schedules", command="schedule sync"),
    of_schedule("run"), of_schedule("pause"), of_schedule("resume", "paused schedule"),
    Operation("list tokens", None, (tokens, "list_tokens"), "token list"),
    Operation("create a token", None, (tokens, "create_token"), "token create",
        admin=("token/create/", {"group": "default", "name": "{name}", "scopes": "read"})),
    Operation("revoke a token", "token", (tokens, "revoke_token", "{id}"), "token revoke {id}",
        admin="token/revoke/?id={id}"),
]

#: Their work grows with the jobs. Each runs once, in this order, which leaves things as they were.
LARGE = [
    Operation("snapshot", None, (PRIMITIVE, "snapshot", "all"), "primitive snapshot default all",
        (f"POST {HERE}/snapshots", {"name": "all"}),
        admin=("snapshot/create/?id={primitive}", {"name": "all"})),
    Operation("export all dead", admin="deadletter/export/?queue=calls"),
    Operation("discard all dead", None, (dead_of(PRIMITIVE), "discard"), "discard calls --all-dead --noinput",
        ("POST purge", {"status": "dead"}), admin="deadletter/discard/?queue=calls"),
    Operation("preview a restore", None, (PRIMITIVE, "preview_restore", "all"),
        http=f"GET {SNAPSHOT}/preview"),
    Operation("restore", None, (PRIMITIVE, "restore", "all"), "primitive restore default all --noinput",
        f"POST {SNAPSHOT}/restore", admin="snapshot/restore/?id={primitive}&name=all"),
    Operation("delete a snapshot", None, (PRIMITIVE, "delete_snapshot", "all"),
        "primitive delete-snapshot default all --noinput", f"DELETE {SNAPSHOT}",
        admin="snapshot/remove/?id={primitive}&name=all"),
    Operation("fork", None, (PRIMITIVE, "fork", "{name}"), "primitive fork default {name}",
        (f"POST {HERE}/fork", {"name": "{name}"}),
        admin=("primitive/fork/?id={primitive}", {"group": "default", "name": "{name}"})),
    Operation("replay all dead", "fork", (dead_of(named), "requeue"),
        "requeue calls --all-dead --primitive {name}",
        (f"POST {NAMED}/queues/calls/requeue", {"status": "dead"}),
        admin="deadletter/replay/?queue=default/{name}/calls"),
    Operation("delete a primitive", "fork", (named, "delete"), "primitive delete {name} --noinput",
        f"DELETE {NAMED}", admin=("primitive/remove/?id={primitive}", {"name": "{name}"})),
]
# fmt: on
