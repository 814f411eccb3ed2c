from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from django_plaxqueue import Message, create_primitive, get_queue
from django_plaxqueue.client.tokens import create_token
from django_plaxqueue.models import Worker


def scrape(http):
    response = http.get("metrics")
    assert response.headers["Content-Type"].startswith("text/plain")
    families = text_string_to_metric_families(response.text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def add_worker(name, group, age=0):
    Worker.objects.create(
        **{"name": name, "host": "h", "pid": 1, "version": "1", "queues": ["q"], "any_task": False},
        **{"group": group, "processes": 1, "concurrency": 1, "running": [], "stopping": False},
        seen_at=datetime.now(UTC) - timedelta(hours=age),
    )


def test_metrics_show_the_tokens_group_and_nothing_else(connect):
    queue = create_primitive("jobs", group="acme").queue("q")
    queue.send_batch(Message(n, run_at=datetime.now(UTC) - timedelta(hours=1)) for n in range(10))
    jobs = queue.receive(max=7)
    queue.ack_batch(job.receipt for job in jobs[:3])
    jobs[3].retry("1h")
    jobs[4].dead_letter("no")
    queue.hold()
    for other in (get_queue("secret"), create_primitive("secret", group="rival").queue("secret")):
        other.send(1)
        other.receive()[0].dead_letter("no")
    for name, group, age in [
        ("all", None, 0),
        ("ours", "acme", 0),
        ("theirs", "rival", 0),
        ("gone", None, 1),
    ]:
        add_worker(name, group, age)

    http = connect(group="acme", scopes=["read"])
    found = scrape(http)

    def value(name, *more):
        return found[f"plaxqueue_{name}", *sorted(["acme", "jobs", "q", *more])]

    assert [value("jobs", state) for state in ("ready", "delayed", "leased", "dead")] == [3, 1, 2, 1]
    assert [value("attempts_total", outcome) for outcome in ("done", "retry", "dead", "lost")] == [3, 1, 1, 0]
    assert 3600 <= value("oldest_wait_seconds") < 4000
    assert (value("workers"), value("stopped")) == (2, 1)
    assert (found["plaxqueue_problems", "acme", "dead"], found["plaxqueue_problems", "acme", "held"]) == (
        1,
        1,
    )
    assert all("acme" in labels and "secret" not in labels for labels in found)
    queue.purge("done")
    found = scrape(http)
    assert value("attempts_total", "done") == 3


@pytest.mark.urls("tests.remote.site")
def test_a_scrape_makes_no_more_statements_for_more_queues(db, client):
    headers = {"Authorization": f"Bearer {create_token()[1]}"}
    counts = []
    for queues in (1, 20):
        for n in range(queues):
            get_queue(f"q{n}").send(1)
        with CaptureQueriesContext(connection) as statements:
            assert f'queue="q{n}"' in client.get("/queues/metrics", headers=headers).content.decode()
        counts.append(len(statements))
    assert 0 < counts[1] <= counts[0]
