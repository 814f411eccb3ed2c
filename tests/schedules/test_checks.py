import pytest
from django.core import checks

from django_plaxqueue import schedule

GOOD = {"name": "report", "cron": "@daily", "queue": "reports"}


def found():
    return [(message.id, message.msg) for message in checks.run_checks(tags=["plaxqueue"])]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "* * * *"}, "five fields"),
        ({"cron": "0 0 12 * * ?"}, "five fields"),
        ({"cron": "@reboot"}, "@hourly"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "0 0 */30 2 1#5"}, "No date matches"),
        ({"cron": 5}, "five fields"),
        ({"cron": None}, "one of cron and every"),
        ({"every": "1h"}, "one of cron and every"),
        ({"cron": None, "every": 30}, "needs a unit"),
        ({"cron": None, "every": "0s"}, "at least 100ms"),
        ({"cron": None, "every": "1d", "timezone": "UTC"}, "no timezone"),
        ({"timezone": "Mars/Olympus"}, "Europe/Berlin"),
        ({"timezone": "Europe"}, "Europe/Berlin"),
        ({"timezone": ""}, "Europe/Berlin"),
        ({"name": "a b"}, "A schedule name"),
        ({"name": ["a"]}, "A schedule name"),
        ({"queue": "a b"}, "A queue name"),
        ({"queue": None}, "one of queue and task"),
        ({"queue": None, "task": print}, "under @task"),
        ({"body": {1, 2}}, "not JSON"),
        ({"args": [1]}, "for a task"),
        ({"missed": "some"}, "one, all, none"),
        ({"missed": "all", "overlap": False}, "concurrency_key"),
        ({"priority": 101}, "priority"),
        ({"delay": "5m"}, "not 'delay'"),
        ({"meta": []}, "meta must be a dict"),
    ],
)
def test_a_mistake_fails_a_check_and_not_the_import(changes, cause):
    schedule(**GOOD | changes)
    [(id, message)] = found()
    assert id == "plaxqueue.E004"
    assert cause in message


def test_one_name_for_two_schedules():
    schedule(**GOOD)
    schedule(**GOOD)
    assert found() == []
    schedule(**GOOD, body=2)
    assert [id for id, _ in found()] == ["plaxqueue.E005"]


def test_the_check_finds_an_apps_queues_module(settings, tmp_path, monkeypatch):
    app = tmp_path / "app_with_bad_cron"
    app.mkdir()
    (app / "queues.py").write_text(
        "from django_plaxqueue import schedule\nschedule('x', cron='x', queue='x')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, app.name]
    [(_, message)] = found()
    assert message.startswith("Schedule 'x' in app_with_bad_cron.queues: cron is five fields")
