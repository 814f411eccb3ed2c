"""Long-polls."""

import json
from contextlib import ExitStack
from http.client import HTTPConnection

import psycopg
import pytest

from django_plaxqueue import Message, get_queue
from django_plaxqueue.client.tokens import revoke_token
from django_plaxqueue.models import AuditEntry
from tests.conftest import url_of
from tests.remote.servers import EMAILS, ok, on_both, serving
from tests.waiting import wait_until

emails = get_queue("emails")


@pytest.fixture
def poll(transactional_db):
    """Start long-polls, and return them once the server is waiting in every one."""
    started = []
    with ExitStack() as stack:

        def start(server, http, count=1, route="receive", wait="20s", headers=None):
            if not started:
                wait_until(lambda: waiting(http) == 0)
            polls = [HTTPConnection("127.0.0.1", server.port, timeout=90) for _ in range(count)]
            for each in polls:
                stack.callback(each.close)
                sent = {"Authorization": f"Bearer {http.secret}", **(headers or {})}
                each.request("POST", f"/queues/{EMAILS}/{route}", json.dumps({"wait": wait}), sent)
            started.extend(polls)
            wait_until(lambda: waiting(http) == len(started), timeout=90)
            return polls

        yield start


def waiting(http):
    return ok(http.get("../waiting"))


def answer(poll):
    response = poll.getresponse()
    return response.status, json.load(response)


@on_both
@pytest.mark.parametrize(("route", "status"), [("receive", "leased"), ("take", "done")])
def test_a_send_ends_the_wait(server, http, poll, route, status):
    assert ok(http.post(f"{EMAILS}/{route}", json={"wait": "20ms"})) == {"data": []}
    [waiter] = poll(server, http, route=route)
    id = emails.send("hello").id
    assert [job["body"] for job in answer(waiter)[1]["data"]] == ["hello"]
    assert emails.get(id).status == status
    assert AuditEntry.objects.filter(queue="emails").exclude(actor__startswith="token").count() == 1


@on_both
@pytest.mark.parametrize("route", ["receive", "take"])
def test_a_job_sent_after_a_revocation_is_not_delivered(server, http, poll, route):
    [waiter] = poll(server, http, route=route)
    revoke_token(http.token.id)
    id = emails.send("secret", max_attempts=1).id
    assert answer(waiter)[0] == 401
    assert (emails.get(id).status, emails.get(id).attempts) == ("ready", 0)


def test_a_revocation_ends_every_wait_of_that_token_alone(server, connect, poll):
    leaked, sound = connect(), connect()
    ended, [kept] = poll(server, leaked, 40), poll(server, sound)
    revoke_token(leaked.token.id)
    # A wait that ran its course would be answered with 200.
    assert [answer(each)[0] for each in ended] == [401] * 40
    emails.send(1)
    assert len(answer(kept)[1]["data"]) == 1


def test_a_client_that_disconnects_gets_no_job_and_holds_nothing(server, http, poll):
    for each in poll(server, http, 20):
        each.close()
    wait_until(lambda: waiting(http) == 0, timeout=15)
    emails.send(1)
    [job] = ok(http.post(f"{EMAILS}/receive"))["data"]
    assert job["attempts"] == 1
    assert len(server.backends()) <= 5


def test_a_job_claimed_as_its_client_disconnects_goes_back(server, http, poll):
    [waiter] = poll(server, http)
    with psycopg.connect(url_of("default")) as blocker:
        # The poll now stalls between its claim and its last look at the token.
        blocker.execute("LOCK plaxqueue_token")
        id = emails.send(1).id
        wait_until(lambda: emails.get(id).status == "leased")
        waiter.close()
        wait_until(lambda: emails.get(id).status == "ready", timeout=15)
    assert emails.get(id).attempts == 0


@pytest.mark.slow
def test_a_thousand_waits_hold_few_connections(poll):
    with serving("uvicorn", "tests.remote.site.long_waits") as server, server.client() as http:
        polls = poll(server, http, 990, wait="150s")
        polls += poll(server, http, 10, wait="150s", headers={"X-Query": "1"})
        wait_until(lambda: len(server.backends()) <= 5)
        assert waiting(http) == 1000
        sent = emails.send_batch(Message(n) for n in range(1000))
        received = [job["id"] for each in polls for job in answer(each)[1]["data"]]
        assert sorted(received) == [each.id for each in sent]


def test_waits_share_connections_below_sync_only_middleware(poll):
    with serving("uvicorn", "tests.remote.site.sync_only") as server, server.client() as http:
        polls = poll(server, http, 30)
        assert len(server.backends()) <= 5
        emails.send_batch(Message(n) for n in range(30))
        assert [len(answer(each)[1]["data"]) for each in polls] == [1] * 30
        assert ok(http.post(f"{EMAILS}/purge", json={"status": "done"})) == {"count": 0}
