"""Tenants on a queue's page, and as a filter."""

import pytest

from django_plaxqueue import get_queue
from django_plaxqueue.client.health import problems
from django_plaxqueue.testing import advance
from tests.admin.support import finish, links
from tests.client.helpers import fill

pytestmark = pytest.mark.django_db
hooks = get_queue("hooks")
ODD = "<b>a&b</b>"


def test_a_queues_page_shows_the_longest_backlogs_and_holds_a_tenant(operator):
    assert "Tenants" not in operator.read("overview_queue", queue="hooks")
    fill(hooks, 2, tenant="small")
    fill(hooks, 30, tenant=ODD)
    advance("2m")
    operator.do("overview_limits", {"max_in_flight": 3, "rate": "9/1m"}, queue="hooks", tenant="*")
    page = operator.open("overview_queue", queue="hooks")
    assert [(each.tenant, each.ready) for each in page.context["tenants"]] == [(ODD, 30), ("small", 2)]
    assert ODD not in page.text
    assert "small 2 0 2 min 3 at once, 9/1m Hold" in operator.read("overview_queue", queue="hooks")

    [hold] = (link for link in links(page) if "hold" in link and "tenant=%3Cb" in link)
    operator.confirm(operator.client.get(hold))
    assert {job.tenant for job in hooks.receive(9)} == {"small"}
    assert "On hold" in operator.read("overview_queue", queue="hooks")
    operator.do("overview_release", queue="hooks", tenant=ODD)
    assert len(hooks.receive(9)) == 3


def test_jobs_dead_letters_and_their_bulk_actions_keep_to_one_tenant(operator):
    dead = {tenant: finish(hooks, "dead_letter", "no", count=2, tenant=tenant) for tenant in "ab"}
    ready = fill(hooks, 60, tenant="a")
    fill(hooks, 5, tenant="b")
    assert sorted(operator.listed(tenant="a")) == dead["a"] + ready
    assert len(operator.listed(status="ready")) == 65

    page = operator.open("deadletter_changelist", tenant="b")
    assert [count for _, count, _ in page.context["rows"]] == [2]
    replays = [link for link in links(page) if "replay" in link]
    assert all("tenant=b" in link for link in replays)
    operator.confirm(operator.client.get(replays[0]))
    assert [job.id for job in hooks.jobs("dead")] == dead["a"]


def test_a_tenant_on_hold_is_no_problem():
    fill(hooks, 2, tenant="a")
    advance("1h")
    assert problems()
    hooks.hold(tenant="a")
    assert problems() == []
