"""What a token can and cannot reach."""

import re
from uuid import uuid4

import pytest

from django_plaxqueue import create_primitive, get_primitive, get_queue, list_primitives
from django_plaxqueue.client.tokens import SCOPES, revoke_token
from django_plaxqueue.models import AuditEntry, Job, Subscription
from tests.remote.servers import EMAILS, ok, on_both, refusal

FORBIDDEN, UNAUTHORIZED = (403, "forbidden"), (401, "unauthorized")
CONSUME = "receive take ack ack_batch retry dead_letter snooze heartbeat progress delete archive"
#: A valid request for each route that needs one, so that it gets as far as its primitive.
REQUESTS = {
    **{name: {"receipt": "x"} for name in ["ack", "retry", "heartbeat", "delete", "archive"]},
    **{name: {"status": "dead"} for name in ["purge", "requeue_many"]},
    **{name: {"body": 1} for name in ["send", "publish"]},
    "send_batch": {"messages": [{"body": 1}]},
    "ack_batch": {"receipts": []},
    "dead_letter": {"receipt": "x", "error": "x"},
    "snooze": {"receipt": "x", "delay": 0},
    "progress": {"receipt": "x", "done": 0},
    "fork": {"name": "copy"},
    "configure": {},
    "send_event": {"name": "go"},
}


def routes(http, primitive="default"):
    """Every route in the description, as its name, method and a path."""
    paths = ok(http.get("openapi.json", headers={"Authorization": ""}))["paths"]
    found = [
        (operation["operationId"], method, re.sub(r"{\w+}", "1", path.replace("{primitive}", primitive)))
        for path, methods in paths.items()
        for method, operation in methods.items()
    ]
    assert len(found) > 40
    return [(name, method, path.removeprefix("/queues/")) for name, method, path in found]


def scope_of(name, method):
    if name in CONSUME.split():
        return "consume"
    if name in ("send", "send_batch", "publish", "send_event"):
        return "send"
    return "read" if method == "get" else "manage"


@on_both
def test_no_route_answers_without_an_active_token(http):
    for _, method, path in routes(http):
        response = http.request(method, path, headers={"Authorization": ""}, content="{")
        assert (refusal(response), response.headers["WWW-Authenticate"]) == (UNAUTHORIZED, "Bearer")
    for header in (b"Bearer", b"Bearer plaxq_guess", b"Bearer \xff", f"Basic {http.secret}", http.secret):
        assert refusal(http.get("primitives", headers={"Authorization": header})) == UNAUTHORIZED
    ok(http.get("primitives", headers={"Authorization": f"bearer  {http.secret}"}))
    revoke_token(http.token.id)
    assert refusal(http.get("primitives")) == UNAUTHORIZED


@pytest.mark.parametrize("scope", SCOPES)
def test_a_scope_opens_its_own_routes_and_no_others(connect, scope):
    http = connect(scopes=[scope], topics=["1"], group="empty")
    for name, method, path in routes(http):
        assert (http.request(method, path).status_code == 403) == (scope_of(name, method) != scope), name


def test_another_groups_primitive_is_out_of_reach_by_id_and_by_name(connect):
    http, theirs = connect(group="acme", topics=["1"]), create_primitive("jobs", group="rival")
    theirs.queue("1").send("secret")
    entries = AuditEntry.objects.count()
    for reference in (str(theirs.id), "jobs", str(get_queue("1").locator.id), "default"):
        for name, method, path in routes(http, reference):
            if reference in path:
                response = http.request(method, path, json=REQUESTS.get(name))
                assert refusal(response) in [(404, "not_found"), (409, "receipt_mismatch")], name
    assert ok(http.get("primitives")) == {"data": []}
    assert AuditEntry.objects.count() == entries
    unused = str(uuid4())
    assert http.get(f"primitives/{theirs.id}").text == http.get(f"primitives/{unused}").text.replace(
        unused, str(theirs.id)
    )


def test_a_live_receipt_does_not_cross_groups(connect):
    theirs = create_primitive("jobs", group="rival")
    create_primitive(str(theirs.id), group="acme")
    theirs.queue("q").send(1)
    [job] = theirs.queue("q").receive()
    response = connect(group="acme").post(
        f"primitives/{theirs.id}/queues/q/ack", json={"receipt": job.receipt}
    )
    assert refusal(response) == (409, "receipt_mismatch")
    assert Job.objects.get().status == "leased"


def test_nothing_is_made_in_another_group(connect):
    http = connect(group="acme")
    create_primitive("jobs", group="acme")
    for path in ("primitives", "primitives/jobs/fork"):
        assert refusal(http.post(path, json={"name": "copy", "group": "rival"})) == FORBIDDEN
    assert list_primitives("rival") == []


@pytest.mark.parametrize("topics", [[], ["other"]])
def test_a_topic_must_be_listed(connect, topics):
    http = connect(topics=topics)
    create_primitive("jobs", group="rival").topics.subscribe("news", "inbox")
    assert refusal(http.post("primitives/default/topics/news/publish", json={"body": 1})) == FORBIDDEN
    assert refusal(http.put(f"{EMAILS}/subscriptions/news")) == FORBIDDEN
    assert refusal(http.delete(f"{EMAILS}/subscriptions/news")) == FORBIDDEN
    assert (Job.objects.count(), Subscription.objects.count()) == (0, 1)


def test_the_audit_log_does_not_name_another_groups_token(connect):
    mine, theirs = connect(name="mine", topics=["news"]), connect(group="rival", topics=["news"])
    create_primitive("jobs", group="rival")
    get_primitive().topics.subscribe("news", "emails")
    ok(theirs.post("primitives/jobs/topics/news/publish", json={"body": 1}))
    ok(mine.post("primitives/default/topics/news/publish", json={"body": 2}))
    own, foreign, subscribed = (entry["actor"] for entry in ok(mine.get("primitives/default/audit"))["data"])
    assert (own.partition(" #")[0], foreign, subscribed) == ("token mine", "elsewhere", "code")


def test_a_tasks_arguments_cannot_be_changed(http):
    emails = get_queue("emails")
    [sent] = emails.send_rows([{"body": "[1]", "task": "shop.tasks.refund"}])
    assert ok(http.post(f"{EMAILS}/receive")) == {"data": []}
    emails.cancel(sent.id)
    assert refusal(http.post(f"{EMAILS}/jobs/{sent.id}/requeue", json={"body": [2]})) == FORBIDDEN
    ok(http.post(f"{EMAILS}/jobs/{sent.id}/requeue"))
    assert (emails.get(sent.id).status, emails.get(sent.id).body) == ("ready", [1])
