"""Tenants on the command line, and the listings that it shares with the admin."""

import pytest

from django_plaxqueue import Message, get_queue
from django_plaxqueue.store.queries import listing, tenant_backlogs
from django_plaxqueue.store.queries.filters import JobFilter
from django_plaxqueue.store.queries.scopes import Scope
from tests.client.helpers import fill

hooks = get_queue("hooks")


def test_holds_and_limits(cli):
    assert cli.json("limits hooks --tenant '*' --rate 5/1s")["rate"] == "5/1s"
    cli("limits hooks --tenant acme --max-in-flight 2")
    assert "tenant acme" in cli("hold hooks --tenant acme")
    shown = {"held": True, "held_until": None, "max_in_flight": 2, "rate": "5/1s"}
    assert cli.json("limits hooks --tenant acme") == shown
    assert not any(cli.json("limits hooks").values())
    assert not cli.json("release hooks --tenant acme")["held"]
    assert "not a tenant" in cli.error("hold hooks --tenant '*'")


def test_jobs_and_bulk_actions_filter_by_tenant(cli):
    ids = {tenant: fill(hooks, 3, tenant=tenant) for tenant in "ab"}
    for job in hooks.receive(4):
        job.dead_letter("no")
    assert [job["id"] for job in cli.json("jobs hooks --tenant b")["data"]] == ids["b"]
    assert cli.json("requeue hooks --all-dead --tenant a")["requeued"] == 2
    assert cli.json("purge hooks dead --tenant a --no-input") == {"purged": 0}
    assert [job["id"] for job in cli.json("jobs hooks --tenant a --status ready")["data"]] == [
        ids["a"][2],
        *ids["a"][:2],
    ]
    assert cli.json("discard hooks --all-dead --tenant b --no-input") == {"discarded": 2}


def test_the_longest_backlogs_and_the_tenants_on_hold(cli, monkeypatch):
    monkeypatch.setattr(tenant_backlogs, "BUDGET", 100)
    hooks.send_batch(Message(0, tenant=n % 40) for n in range(120))
    fill(hooks, 500, tenant="later", delay="1h")
    fill(hooks, 30, tenant="big")
    fill(hooks, 60, tenant="huge")
    fill(hooks, 5, tenant="huge", priority=4)
    hooks.receive(2)
    hooks.hold(tenant="idle")
    hooks.configure(tenant="big", rate="1/1s")
    rows = cli.json("tenants hooks --limit 2")
    assert [(row["tenant"], row["ready"], row["leased"], row["rate"], row["held"]) for row in rows] == [
        ("huge", 63, 2, None, False),
        ("big", 30, 0, "1/1s", False),
        ("idle", 0, 0, None, True),
    ]
    assert "huge" in cli("tenants hooks")


@pytest.mark.parametrize("tenant", [None, "a"])
def test_pages_of_ready_jobs_miss_none(db, tenant):
    for each in ("a", "b", None):
        for options in ({}, {"priority": 2}, {"concurrency_key": f"key-{each}"}):
            fill(hooks, 3, tenant=each, **options)
    hooks.hold(tenant="a")
    hooks.receive()
    expected = sorted(job.id for job in hooks.jobs("ready") if tenant in (None, job.tenant))
    assert len(expected) == (9 if tenant else 26)
    wanted, ids, after = JobFilter(Scope("default"), status="ready", tenant=tenant), [], None
    while not ids or after:
        page = listing.matching(wanted, 2, after)
        ids, after = ids + page.data, page.next
    assert sorted(ids) == expected
