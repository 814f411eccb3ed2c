"""All of the client, over HTTP."""

import json
from datetime import UTC, datetime

import pytest
from django.db import OperationalError, connection
from django.test import override_settings
from django.urls import reverse
from django.views.debug import ExceptionReporter
from pydantic import ValidationError

from django_plaxqueue import Message, get_primitive, get_queue
from django_plaxqueue.client.tokens import acreate_token, create_token
from django_plaxqueue.models import AuditEntry, Job
from django_plaxqueue.remote import inputs, outputs
from django_plaxqueue.remote.http.jobs import SendBatch
from tests.client.helpers import in_loop, sql
from tests.remote.servers import BODIES, COMMANDS, EMAILS, compact, ok, on_both, refusal, serving
from tests.waiting import wait_until

emails = get_queue("emails")
INVALID = (400, "invalid_argument")


def receive(http, **options):
    return ok(http.post(f"{EMAILS}/receive", json=options))["data"]


@on_both
def test_send_receive_and_ack(http):
    message = {"body": {"to": "sam"}, "priority": 3, "idempotency_key": 7, "meta": {"trace": "t"}}
    id = ok(http.post(f"{EMAILS}/send", json=message))["id"]
    assert ok(http.post(f"{EMAILS}/send", json=message)) == {"id": id, "duplicate": True}
    [job] = ok(http.post(f"{EMAILS}/receive"))["data"]
    assert (job["id"], job["body"], job["meta"], job["attempts"]) == (id, {"to": "sam"}, {"trace": "t"}, 1)
    assert ok(http.get(f"{EMAILS}/count")) == {"visible": 0, "in_flight": 1}
    ok(http.post(f"{EMAILS}/heartbeat", json={"receipt": job["receipt"], "extend": "1h"}))
    ok(http.post(f"{EMAILS}/progress", json={"receipt": job["receipt"], "done": 1, "total": 2}))
    shown = http.get(f"{EMAILS}/jobs/{id}")
    assert ok(shown)["progress"] == {"done": 1, "total": 2, "message": None}
    assert (datetime.fromisoformat(shown.json()["lease_until"]) - datetime.now(UTC)).total_seconds() > 3000
    assert job["receipt"].partition(".")[2] not in shown.text
    ok(http.post(f"{EMAILS}/ack", json={"receipt": job["receipt"], "result": [1]}))
    record = emails.get(id)
    assert (record.status, record.result, record.priority, record.idempotency_key) == ("done", [1], 3, "7")
    actors = AuditEntry.objects.filter(queue="emails").values_list("actor", flat=True)
    assert set(actors) == {f"token default #{http.token.id}"}


@on_both
def test_bodies_survive_a_batch_exactly(http):
    messages = ",".join(f'{{"body":{body}}}' for body in BODIES)
    sent = ok(http.post(f"{EMAILS}/send-batch", content=f'{{"messages":[{messages}]}}'))["data"]
    jobs = receive(http, max=10)
    assert [job["id"] for job in jobs] == [each["id"] for each in sent]
    for seen in (jobs, ok(http.get(f"{EMAILS}/jobs"))["data"]):
        assert [compact(job["body"]) for job in seen] == BODIES
    receipts = [job["receipt"] for job in jobs]
    assert ok(http.post(f"{EMAILS}/ack-batch", json={"receipts": [*receipts, "x"]})) == {"refused": ["x"]}
    assert Job.objects.filter(status="done").count() == len(BODIES)


def test_a_file_with_a_byte_order_mark_and_crlf_is_read(http):
    sent = ok(http.post(f"{EMAILS}/send", content='\ufeff{\r\n"body": "é"\r\n}\r\n'.encode()))
    assert emails.get(sent["id"]).body == "é"


def test_each_way_to_settle(http):
    ids = [sent.id for sent in emails.send_batch(Message(n) for n in range(5))]
    ways = {
        "retry": {"delay": "1h", "error": "later"},
        "dead-letter": {"error": "never"},
        "snooze": {"delay": "1h"},
    }
    for job, way in zip(receive(http, max=5), [*ways, "delete", "archive"], strict=True):
        ok(http.post(f"{EMAILS}/{way}", json={"receipt": job["receipt"], **ways.get(way, {})}))
    assert list(Job.objects.order_by("id").values_list("status", "attempts", "last_error")) == [
        ("ready", 1, "later"),
        ("dead", 1, "never"),
        ("ready", 0, None),
    ]
    [archived] = ok(http.get(f"{EMAILS}/archived"))["data"]
    assert archived["job_id"] == ids[4]
    replayed = ok(http.post(f"{EMAILS}/archived/{archived['id']}/replay"))["id"]
    assert [job["body"] for job in ok(http.post(f"{EMAILS}/take", json={"max": 100}))["data"]] == [4]
    assert emails.get(replayed).status == "done"


@on_both
def test_mending(http):
    ids = [sent.id for sent in emails.send_batch(Message(n) for n in range(6))]
    for id in ids:
        ok(http.post(f"{EMAILS}/jobs/{id}/cancel"))
    page = ok(http.get(f"{EMAILS}/jobs", params={"status": "dead", "limit": 4}))
    rest = ok(http.get(f"{EMAILS}/jobs", params={"status": "dead", "after": page["next"]}))
    assert ([job["id"] for job in page["data"] + rest["data"]], rest["next"]) == (ids, None)
    ok(http.post(f"{EMAILS}/jobs/{ids[0]}/requeue"))
    ok(http.post(f"{EMAILS}/jobs/{ids[1]}/requeue", json={"body": None}))
    ok(http.delete(f"{EMAILS}/jobs/{ids[2]}"))
    assert ok(http.post(f"{EMAILS}/requeue", json={"status": "dead", "ids": [ids[3]]})) == {"count": 1}
    assert ok(http.post(f"{EMAILS}/purge", json={"status": "dead", "older_than": "1d"})) == {"count": 0}
    assert ok(http.post(f"{EMAILS}/purge", json={"status": "dead"})) == {"count": 2}
    assert [job.body for job in emails.jobs().data] == [0, None, 3]
    assert AuditEntry.objects.get(action="purge").actor == f"token default #{http.token.id}"


def test_holds_limits_and_keys(http):
    messages = [{"body": n, "concurrency_key": key} for n, key in enumerate("aabc")]
    messages.append({"body": 4, "run_at": "2999-01-01T00:00:00Z"})
    ok(http.post(f"{EMAILS}/send-batch", json={"messages": messages}))
    ok(http.post(f"{EMAILS}/hold", json={"duration": "1h"}))
    assert receive(http) == []
    assert ok(http.get(f"{EMAILS}/settings"))["held"] is True
    ok(http.post(f"{EMAILS}/release"))
    ok(http.patch(f"{EMAILS}/settings", json={"max_in_flight": 2, "rate": "100/1m"}))
    assert [job["body"] for job in receive(http, max=10)] == [0, 2]
    lifted = ok(http.patch(f"{EMAILS}/settings", json={"max_in_flight": None}))
    assert lifted == {"held": False, "held_until": None, "max_in_flight": None, "rate": "100/1m"}
    assert [job["body"] for job in receive(http, max=10)] == [3]


@on_both
def test_the_life_of_a_primitive(connect):
    http = connect(group="acme", topics=["news"])
    made = ok(http.post("primitives", json={"name": "jobs"}))
    assert refusal(http.post("primitives", json={"name": "jobs"})) == (409, "already_exists")
    assert ok(http.get("primitives"))["data"] == [made] == [ok(http.get(f"primitives/{made['id']}"))]
    at, inbox = "primitives/jobs", get_primitive("jobs", group="acme").queue("inbox")

    assert ok(http.put(f"{at}/queues/inbox/subscriptions/news")) == {"changed": True}
    assert ok(http.get(f"{at}/subscriptions"))["data"] == [{"topic": "news", "queue": "inbox"}]
    assert ok(http.post(f"{at}/topics/news/publish", json={"body": 1})) == {"delivered": 1}
    assert inbox.jobs().data[0].body == {"topic": "news", "from": made["id"], "body": 1}
    assert ok(http.delete(f"{at}/queues/inbox/subscriptions/news")) == {"changed": True}

    assert ok(http.post(f"{at}/snapshots", json={"name": "one"}))["job_count"] == 1
    inbox.send(2)
    assert ok(http.post(f"{at}/fork", json={"name": "copy"}))["group"] == "acme"
    preview = {
        "restored": 1,
        "dropped": 1,
        "dropped_unfinished": 1,
        "rerun": 0,
        "reverted": 0,
        "rewritten": 0,
    }
    assert ok(http.get(f"{at}/snapshots/one/preview")) == preview
    assert ok(http.post(f"{at}/snapshots/one/restore")) == {"count": 1}
    assert ok(http.get(f"{at}/count"))["visible"] == 1
    assert [(q["queue"], q["ready"]) for q in ok(http.get("primitives/copy/queues"))["data"]] == [
        ("inbox", 2)
    ]
    ok(http.delete(f"{at}/snapshots/one"))
    assert ok(http.get(f"{at}/snapshots")) == {"data": []}

    ok(http.post(f"{at}/pause"))
    assert ok(http.get(at))["paused"] is True
    assert refusal(http.post(f"{at}/queues/inbox/send", json={"body": 1})) == (423, "paused")
    ok(http.post(f"{at}/resume"))
    listed = ok(http.get(f"{at}/audit", params={"limit": 2, "since": "2020-01-01T00:00:00Z"}))
    assert [entry["action"] for entry in listed["data"]] == ["resume", "pause"]

    ok(http.delete(at))
    assert refusal(http.post(f"{at}/queues/inbox/send", json={"body": 1})) == (404, "not_found")
    again = ok(http.post("primitives", json={"name": "jobs"}))
    sent = ok(http.post(f"{at}/queues/inbox/send", json={"body": 1}))
    assert str(Job.objects.get(id=sent["id"]).primitive_id) == again["id"] != made["id"]


def test_receipts_that_are_not_live(http):
    emails.send(1)
    [job] = receive(http, lease="1ms")
    wait_until(lambda: emails.count().visible)
    assert refusal(http.post(f"{EMAILS}/ack", json={"receipt": job["receipt"]})) == (410, "lease_expired")
    assert refusal(http.post(f"{EMAILS}/ack", json={"receipt": "made up"})) == (409, "receipt_mismatch")


BAD_REQUESTS = [
    ("send", "", "Field required"),
    ("send", "{", "not valid JSON"),
    ("send", b'{"body": "\xff"}', "not valid JSON"),
    ("send", "[]", "The request"),
    ("send", '{"body": NaN}', "NaN"),
    ("ack", '{"receipt": "x", "result": -Infinity}', "Infinity"),
    ("send", '{"body": 1e999}', "infinity"),
    ("send", '{"body": "\\ud800"}', "surrogate"),
    ("send", '{"body": 1, "\\ud800": 1}', "unicode"),
    ("send", '{"body": %s}' % ("9" * 5000), "digits"),
    ("send", '{"body": %s}' % ("[" * 101 + "]" * 101), "100 levels"),
    ("send", '{"body": %s}' % ("[" * 100_000 + "]" * 100_000), "100 levels"),
    ("send", '{"body": 1, "dealy": "5m"}', "dealy: "),
    ("send", '{"body": 1, "priority": true}', "priority: "),
    ("send", '{"body": 1, "priority": 101}', "-100 to 100"),
    ("send", '{"body": 1, "delay": "5M"}', "minutes or months"),
    ("send", '{"body": 1, "run_at": "2030-01-01T00:00"}', "time zone"),
    ("send", '{"body": 1, "run_at": 1900000000}', "run_at: "),
    ("send-batch", '{"messages": [{"body": 1}, {}]}', "messages.1.body: "),
    ("send-batch", '{"messages": [{"body": 1}, {"body": 1, "delay": "x"}]}', "Entry 1"),
    ("send-batch", json.dumps({"messages": [{"body": 1}] * 1001}), "at most 1000"),
    ("ack-batch", json.dumps({"receipts": ["x"] * 1001}), "at most 1000"),
    ("receive", '{"wait": "21s"}', "at most 20s"),
    ("receive", '{"wait": null}', "wait"),
    ("receive", '{"max": 11}', "1 to 10"),
    ("receive", '{"lease": 30}', "'30s'"),
    ("heartbeat", '{"receipt": "r", "extend": 60}', "'60s'"),
    ("send", '{"body": 1, "delay": -5}', "from zero"),
    ("take", '{"max": 1001}', "1 to 1000"),
    ("purge", '{"status": "done", "older_than": 7}', "older_than"),
]


@on_both
def test_bad_requests_say_what_is_wrong_and_change_nothing(http):
    for route, content, words in BAD_REQUESTS:
        response = http.post(f"{EMAILS}/{route}", content=content)
        assert refusal(response) == INVALID, content[:80]
        assert words in response.json()["message"]
    for path in ("jobs?limit=x", "jobs?status=%00", "jobs/x", "jobs/" + "9" * 30, "jobs?" + "a&" * 1001):
        assert refusal(http.get(f"{EMAILS}/{path}")) == INVALID
    assert refusal(http.get("primitives/default/queues/a%20b/count")) == INVALID
    assert refusal(http.get(f"{EMAILS}/jobs/1")) == refusal(http.get(f"{EMAILS}/sned")) == (404, "not_found")
    assert refusal(http.get(f"{EMAILS}/send")) == (405, "method_not_allowed")
    for size, words in ((70_000, "65536"), (2_700_000, "2621440")):
        response = http.post(f"{EMAILS}/send", json={"body": "x" * size})
        assert (*refusal(response), words in response.text) == (413, "body_too_large", True)
    assert not Job.objects.exists()


@on_both
def test_a_chunked_request_is_read_or_refused_but_never_taken_for_empty(http):
    response = http.post(f"{EMAILS}/hold", content=iter([b'{"duration":', b'"1h"}']))
    if response.headers["Server"] == "gunicorn":
        assert (refusal(response), emails.settings().held) == (INVALID, False)
    else:
        assert (ok(response), emails.settings().held_until is None) == ({}, False)


def test_requests_keep_their_connections_and_outlive_them(http, server):
    seen = set()
    for _ in range(20):
        ok(http.get(f"{EMAILS}/count"))
        assert server.backends()
        seen |= server.backends()
    assert len(seen) <= 5
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pid, 10000) FROM unnest(%s) AS pid", [list(seen)])
    ok(http.get(f"{EMAILS}/count"))


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_an_api_on_another_database(connect, server):
    url = server.url.replace("queues", "other") + f"{EMAILS}/send"
    assert refusal(connect().post(url, json={"body": 1})) == (401, "unauthorized")
    ok(connect(using="other").post(url, json={"body": 1}))
    assert (Job.objects.count(), Job.objects.using("other").count()) == (0, 1)


@pytest.mark.urls("tests.remote.site")
def test_a_site_can_use_it_from_a_test_case_without_time_zones(db, client):
    headers = {"Authorization": f"Bearer {create_token()[1]}"}
    with override_settings(USE_TZ=False, TIME_ZONE="Asia/Kolkata"):
        id = emails.send(1, run_at=datetime(2999, 1, 1, tzinfo=UTC)).id
        assert (
            ok(client.get(f"/queues/{EMAILS}/jobs/{id}", headers=headers))["run_at"]
            == "2999-01-01T00:00:00+00:00"
        )
        waited = client.post(f"/queues/{EMAILS}/receive", {"wait": 10}, "application/json", headers=headers)
    assert ok(waited) == {"data": []}


@pytest.mark.urls("tests.remote.site")
def test_a_database_failure_is_logged_and_not_shown(db, client, caplog):
    def fail(*args):
        raise OperationalError("no route to db.internal")

    with connection.execute_wrapper(fail):
        response = client.get("/queues/primitives", headers={"Authorization": "Bearer x"})
    assert refusal(response) == (503, "unavailable")
    assert "db.internal" in caplog.text
    assert "db.internal" not in response.text


@pytest.mark.urls("tests.remote.site")
@pytest.mark.parametrize("statement", ["plaxqueue_token", "plaxqueue_job"])
def test_an_error_report_does_not_hold_the_token(db, client, statement):
    def fail(execute, sql, *args):
        if statement in sql:
            raise RuntimeError("a bug")
        return execute(sql, *args)

    headers = {"Authorization": f"Bearer {create_token()[1]}"}
    client.raise_request_exception = False
    with connection.execute_wrapper(fail):
        response = client.get(f"/queues/{EMAILS}/count", headers=headers)
    report = ExceptionReporter(response.wsgi_request, *response.exc_info).get_traceback_html()
    assert "a bug" in report
    assert headers["Authorization"][-40:] not in report


def test_a_number_is_milliseconds(http):
    queue = get_queue("emails")
    record = queue.get(ok(http.post(f"{EMAILS}/send", json={"body": 1, "delay": 90_000.5}))["id"])
    assert (record.run_at - record.created_at).total_seconds() == 90.0005
    queue.send(2)
    [job] = ok(http.post(f"{EMAILS}/receive", json={"lease": 5000, "wait": 1}))["data"]
    ok(http.post(f"{EMAILS}/heartbeat", json={"receipt": job["receipt"], "extend": 5000}))
    ok(http.post(f"{EMAILS}/snooze", json={"receipt": job["receipt"], "delay": 60_000}))
    ok(http.post(f"{EMAILS}/hold", json={"duration": 60_000}))


@pytest.mark.parametrize("route", ["send", "send-batch"])
def test_many_unknown_fields_are_refused_as_one_is(route):
    fields = {"body": 1} | dict.fromkeys(map(str, range(240_000)), 0)
    model, data = (inputs.Send, fields) if route == "send" else (SendBatch, {"messages": [fields]})
    with pytest.raises(ValidationError, match="Extra inputs") as caught:
        model.model_validate(data)
    assert caught.value.error_count() <= outputs.MAX_PROBLEMS


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_server_that_only_reads_is_unavailable_until_it_writes_again(transactional_db, kind):
    def set_read_only(value):
        sql(f"ALTER DATABASE {connection.settings_dict['NAME']} SET default_transaction_read_only = {value}")

    with serving(kind, CONN_MAX_AGE=None) as server, server.client() as http:
        set_read_only("on")
        try:
            for route, data in [
                ("send", {"body": 1}),
                ("receive", {"wait": "1s"}),
                ("purge", {"status": "done"}),
            ]:
                assert refusal(http.post(f"{EMAILS}/{route}", json=data)) == (503, "unavailable")
        finally:
            set_read_only("DEFAULT")
        for _ in range(8):
            ok(http.post(f"{EMAILS}/send", json={"body": 1}))


@pytest.mark.urls("tests.remote.site")
@in_loop
async def test_the_async_client_stays_in_a_test_cases_transaction(db, async_client):
    headers = {"Authorization": f"Bearer {(await acreate_token())[1]}"}
    url = reverse("plaxqueue:receive", kwargs={"primitive": "default", "queue": "emails"})
    assert url == f"/queues/{EMAILS}/receive"
    await emails.asend(1, delay="20ms")
    response = await async_client.post(url, {"wait": "20s"}, "application/json", headers=headers)
    assert [job["body"] for job in ok(response)["data"]] == [1]
