"""Saved schedules: the list, and the form."""

from decimal import Decimal
from uuid import UUID, uuid4

import pytest

from django_plaxqueue import create_primitive, models
from django_plaxqueue.client.saved_schedules import save_schedule
from django_plaxqueue.client.schedules import list_schedules
from tests.admin.support import add_schedule, links, text, url
from tests.tasks.conftest import our_backend  # noqa: F401
from tests.tasks.declared import sync_user, task

pytestmark = pytest.mark.django_db

TYPED = {
    "name": "report",
    "cron": "0 7 * * mon",
    "timezone": "Asia/Tokyo",
    "queue": "reports",
    "missed": "one",
}


def as_shown(page):
    """What the browser would post."""
    return {field.name: field.value() for field in page.context["form"] if field.value()}


def test_a_timing_is_saved_only_once_its_slots_were_shown(operator):
    preview = operator.confirm(operator.open("schedule_create"), **TYPED)
    assert text(preview).count("07:00:00 JST") == 5
    changed = TYPED | {"cron": "0 8 * * mon"}
    again = operator.confirm(preview, **changed)
    assert (text(again).count("08:00:00 JST"), list_schedules()) == (5, [])
    assert "Saved report." in text(operator.confirm(again, **changed))
    assert str(list_schedules()[0].timing) == "0 8 * * mon (Asia/Tokyo)"
    assert models.AuditEntry.objects.get(action="save_schedule").actor == "admin admin"
    assert "already" in operator.do("schedule_create", TYPED)
    assert "Deleted report." in operator.do("schedule_remove", name="report")
    assert list_schedules() == []


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"every": "1h"}, "one of cron and every"),
        ({"body": "{"}, "not valid JSON"),
        ({"queue": "no/such/queue"}, "no primitive"),
        ({"queue": ""}, "one of queue and task"),
        ({"priority": "high"}, "Priority must be a whole number"),
        ({"task": "os.system"}, "no task 'os.system'"),
        ({"task": sync_user.module_path, "args": "[1]", "queue": "", "priority": "999"}, "Priority"),
    ],
)
def test_a_mistake_is_explained_and_what_was_typed_is_kept(operator, mistake, cause):
    page = operator.confirm(operator.open("schedule_create"), **TYPED | mistake)
    assert cause in str(page.context["form"].errors).replace("&#x27;", "'")
    assert (as_shown(page)["timezone"], list_schedules()) == ("Asia/Tokyo", [])


@pytest.mark.parametrize("kind", ["queue", "task"])
def test_an_edit_changes_nothing_but_what_was_edited(operator, kind):
    if kind == "queue":
        queue = create_primitive("jobs", group="team").queue("reports")
        given = {
            "queue": queue,
            "body": {"z": "é", "a": 1},
            "max_attempts": None,
            "meta": {"m": 1},
            "dedupe_key": 7,
        }
    else:
        given = {"task": sync_user.using(priority=9, queue_name="mail"), "args": [7], "kwargs": {"note": "n"}}
    save_schedule("report", every="90s", overlap=False, **given)
    before = models.Schedule.objects.get().definition
    page = operator.open("schedule_edit", name="report")
    assert "Saved report." in text(operator.confirm(page, **as_shown(page) | {"missed": "none"}))
    assert models.Schedule.objects.get().definition == before | {"missed": "none"}


def test_one_that_code_declares_has_no_form(operator):
    add_schedule()
    assert not [
        link for link in links(operator.open("schedule_changelist")) if "/edit/" in link or "/remove/" in link
    ]
    assert "declared in code" in text(operator.client.get(url("schedule_edit", name="nightly")))
    assert "declared in code" in operator.do("schedule_remove", name="nightly")


def test_the_list_pages_searches_narrows_and_shows_no_body(operator):
    def names(**params):
        page = operator.open("schedule_changelist", **params)
        assert "hunter2" not in page.text
        return [each.name for each, _ in page.context["rows"]], page.context["after"]

    for n in range(60):
        save_schedule(f"r-{n:02}", every="1h", queue="reports", body={"password": "hunter2"})
    save_schedule("team", every="1h", queue=create_primitive("jobs", group="team").queue("reports"))
    add_schedule("z-overdue", minutes=-5)
    first, after = names()
    assert (first[:2], len(first)) == (["z-overdue", "r-00"], 51)
    assert names(after=after) == ([*(f"r-{n}" for n in range(50, 60)), "team", "z-overdue"], None)
    assert (names(q="R-59"), names(group="team")) == ((["r-59"], None), (["team"], None))


@task
def bill(customer: UUID, amount: Decimal): ...


def test_a_task_with_typed_arguments_can_be_edited(operator):
    save_schedule("bill", every="1h", task=bill, args=[uuid4()], kwargs={"amount": Decimal("1.10")})
    before = models.Schedule.objects.get().definition
    page = operator.open("schedule_edit", name="bill")
    assert "Saved bill." in text(operator.confirm(page, **as_shown(page)))
    assert models.Schedule.objects.get().definition == before
