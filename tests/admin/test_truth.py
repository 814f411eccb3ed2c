"""Screens say what is so, and what an action really did."""

import re

import pytest
from django.db import ProgrammingError, connection, transaction
from django.utils import timezone

from django_plaxqueue import Message, create_primitive, get_primitive, get_queue, models
from django_plaxqueue.client.health import problems
from django_plaxqueue.client.saved_schedules import save_schedule
from django_plaxqueue.client.schedules import run_schedule
from django_plaxqueue.client.stats import totals
from tests.admin.support import add_worker, age, finish, kill, links, statuses, text, url

pytestmark = pytest.mark.django_db
emails = get_queue("emails")


def job_link(id):
    return url("job_change", id).rstrip("?")


def test_a_queue_whose_attempts_all_fail_is_a_problem_until_one_succeeds(operator):
    finish(emails, "retry", "1h", ConnectionError("down"), count=2)
    assert problems() == []
    finish(emails, "retry", "1h", ConnectionError("down"))
    assert [(each.kind, each.queue) for each in problems()] == [("failing", "emails")]
    assert "Jobs in emails keep failing: 3 attempts. The latest: ConnectionError." in operator.read(
        "overview_changelist"
    )
    finish(emails, "ack")
    assert problems() == []


def test_what_does_not_exist_is_not_shown_as_healthy(operator):
    for screen in ("overview", "job", "deadletter", "taskstats", "schedule", "snapshot"):
        for narrowing in ({"primitive": "nope"}, {"group": "nope"}):
            page = operator.client.get(url(f"{screen}_changelist", **narrowing))
            assert (page.status_code, "There is no primitive" in text(page)) == (404, True)
    assert "There is no queue nope." in operator.read("overview_queue", queue="nope")


@pytest.mark.parametrize(
    ("rate", "max_in_flight", "cause"),
    [
        ("2/1m", 5, " Its rate limit lets only 2/1m through."),
        ("10/1m", 2, " Its limit lets only 2 run at once."),
        ("10/1m", 5, ""),
    ],
)
def test_a_backlog_names_only_a_limit_that_binds(rate, max_in_flight, cause):
    add_worker()
    emails.configure(rate=rate, max_in_flight=max_in_flight)
    emails.send_batch(Message(n) for n in range(3))
    assert len(emails.receive(max=2)) == 2
    age(models.Job, 10, "run_at")
    [problem] = problems()
    assert problem.message.endswith(f"minutes.{cause}")


def test_a_queue_has_had_no_worker_only_since_its_last_one_fell_silent():
    add_worker()
    emails.send(1)
    age(models.Job, 7, "run_at")
    age(models.Worker, 1, "seen_at")
    assert [each.since for each in problems()] == [models.Worker.objects.get().seen_at]


def test_a_cancel_is_no_failure_and_every_attempt_has_a_wait(operator):
    emails.cancel(emails.send(1, delay="1h").id)
    assert totals() == []
    emails.send(1)
    age(models.Job, 10, "run_at")
    emails.receive()[0].retry("1h", KeyError())
    wait = operator.open("overview_queue", queue="emails").context["charts"][2]
    assert re.fullmatch(r"(9\.\d|10) min", wait.series[0].figure)


def test_run_now_says_which_job_holds_the_dedupe_key(operator):
    save_schedule("report", every="1h", queue="emails", dedupe_key="k")
    holder = run_schedule("report").id
    page = operator.confirm(operator.open("schedule_run", name="report"))
    [message] = map(str, page.context["messages"])
    assert "Nothing was sent" in message
    assert job_link(holder) in message


def test_an_action_with_nothing_to_do_says_why(operator):
    id = emails.send(1).id
    asked = operator.open("job_cancel", id=id)
    emails.receive()[0].ack()
    for page in (operator.confirm(asked), operator.open("job_cancel", id=id)):
        assert f"Job {id} is done." in text(page)
        assert "Cancelled" not in text(page)
        assert job_link(id) in links(page)

    emails.hold()
    asked = operator.open("overview_release", queue="emails")
    emails.release()
    for page in (operator.confirm(asked), operator.open("overview_release", queue="emails")):
        assert "There is no hold on emails." in text(page)
        assert "Released" not in text(page)


def test_a_replayed_job_shows_no_old_error(operator):
    id = emails.send(1).id
    emails.cancel(id)
    assert "cancelled" in operator.read("job_change", id)
    emails.requeue(id)
    assert "cancelled" not in operator.read("job_change", id) + operator.read("job_changelist")


def sql_error():
    with pytest.raises(ProgrammingError) as caught, transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT nope")
    return caught.value


def group():
    with pytest.raises(ExceptionGroup) as caught:
        raise ExceptionGroup("both failed", [KeyError(1), ExceptionGroup("inner", [OSError()])])
    return caught.value


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (sql_error, 'ProgrammingError: column "nope" does not exist'),
        (group, "ExceptionGroup: both failed (2 sub-exceptions)"),
        (lambda: ValueError("first\nsecond"), "ValueError: first"),
    ],
)
def test_the_cause_is_the_exceptions_own_line(operator, error, line):
    kill(error=error())
    for screen in ("deadletter_changelist", "job_changelist"):
        assert line in operator.read(screen)


def test_replay_all_leaves_cancelled_jobs_out_unless_asked(operator):
    [failed] = kill()
    for sent in emails.send_batch(map(Message, range(2))):
        emails.cancel(sent.id)
    page = operator.open("deadletter_replay")
    assert re.search("Replay 1 dead job.*left out: 2", text(page))
    assert url("deadletter_replay", cancelled=1) in links(page)
    operator.confirm(page)
    assert [id for id, status in statuses().items() if status == "ready"] == [failed]
    assert "Replayed 2 dead jobs." in operator.do("deadletter_replay", cancelled=1)


@pytest.mark.parametrize(
    ("screen", "typed", "field", "words"),
    [
        ("overview_hold", {"duration": "10"}, "duration", "Release after must be a duration"),
        ("overview_limits", {"rate": "fast"}, "rate", "a count and a duration"),
        ("primitive_create", {"group": "a b", "name": "c"}, "group", "only ASCII letters"),
        ("primitive_create", {"group": "default", "name": "default"}, "name", "already has"),
        (
            "token_create",
            {"group": "a", "name": "b", "scopes": "read", "expires_in": "9"},
            "expires_in",
            "Expires after",
        ),
        ("schedule_create", {"name": "a", "cron": "x", "missed": "one"}, "cron", "cron"),
    ],
)
def test_an_error_stands_at_its_field(operator, screen, typed, field, words):
    errors = operator.confirm(operator.open(screen, queue="emails"), **typed).context["form"].errors
    assert list(errors) == [field]
    assert words in errors[field][0]


def test_primitives_are_not_mentioned_until_there_is_a_second(operator):
    def shown():
        pages = [operator.open(f"{name}_changelist") for name in screens]
        pages += [operator.open("job_change", id), operator.open("overview_queue", queue="emails")]
        return [re.search("primitive|default/", page.text, re.I) for page in pages]

    screens = (
        "overview",
        "job",
        "deadletter",
        "taskstats",
        "archivedjob",
        "schedule",
        "worker",
        "auditentry",
    )
    [id] = kill()
    add_worker()
    assert not any(shown())
    assert "Primitives" in operator.client.get("/admin/").text  # The way to make a second one.
    create_primitive("second")
    assert all(shown())


def test_nor_are_they_in_snapshots_or_in_any_form_about_jobs(operator):
    def mentions():
        return [name for name in screens if re.search("primitive|default/", read(name), re.I)]

    def read(name):
        return operator.read(name, **screens[name]).rpartition("Audit log")[2]

    primitive = get_primitive()
    primitive.snapshot("before")
    snapshot = {"id": primitive.id, "name": "before"}
    screens = {name: {} for name in ("snapshot_changelist", "snapshot_create", "schedule_create")}
    screens |= {"snapshot_restore": snapshot, "snapshot_remove": snapshot, "subscription_create": {}}
    screens["subscription_remove"] = {"id": primitive.id, "topic": "news", "name": "emails"}
    assert mentions() == []
    operator.do("subscription_create", {"topic": "news", "queue": "emails"})
    assert models.Subscription.objects.get().primitive_id == primitive.id
    primitive.pause()
    screens["primitive_resume"] = {"id": primitive.id}
    assert "Resume all queues?" in operator.read("primitive_resume", id=primitive.id)
    create_primitive("second")
    del screens["subscription_remove"]  # A queue of the default primitive keeps its short name.
    assert mentions() == list(screens)


def test_a_chart_gives_the_date_and_the_time_zone(operator, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    kill()
    days = {f"{timezone.localtime():%-d %b}"}
    shown = operator.read("overview_queue", queue="emails")
    days.add(f"{timezone.localtime():%-d %b}")
    assert re.search(rf"to ({'|'.join(days)}), \d\d:\d\d JST", shown)
