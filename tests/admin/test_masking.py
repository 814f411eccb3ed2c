"""What someone who may only view jobs sees of secrets, with no REDACT set."""

import json

import pytest

from django_plaxqueue import get_queue, models
from django_plaxqueue.masking import MASK, redact
from tests.admin.support import finish, kill
from tests.tasks.declared import task

pytestmark = pytest.mark.django_db


@task
def reset(email, token, /, *extras): ...


@task(takes_context=True)
def log_in(context, password, user, *api_keys): ...


def test_every_screen_masks_by_name_and_mend_and_export_do_not(operator):
    body = {"to": "sam", "users": [{"Password": "hunter2"}], "reset_token": {"value": "hunter2"}}
    [dead] = kill(body=body, meta={"authorization": "hunter2", "trace": "t-17"})
    [done] = finish("emails", "ack", body, body=body)
    finish("emails", "archive", body=body)
    models.ArchivedJob.objects.update(result=body)
    for page in [
        ("job_change", dead),
        ("job_change", done),
        ("job_changelist",),
        ("archivedjob_changelist",),
    ]:
        shown = operator.read(*page)
        assert ("hunter2" in shown, MASK in shown, "sam" in shown) == (False, True, True), page
    assert "t-17" in operator.read("job_change", dead)
    assert "hunter2" in operator.read("job_mend", id=dead)
    assert json.loads(operator.confirm(operator.open("deadletter_export")).getvalue())["body"] == body


def test_the_screens_mask_a_tasks_positional_arguments(operator):
    body = {"args": ["sam", "hunter2"], "kwargs": {}}
    [id] = kill(body=body, task=reset.module_path)
    finish("emails", "archive", body=body)
    models.ArchivedJob.objects.update(task=reset.module_path)
    for page in [("job_change", id), ("job_changelist",), ("archivedjob_changelist",)]:
        shown = operator.read(*page)
        assert ("hunter2" in shown, "sam" in shown) == (False, True), page


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (f"{__name__}.reset", [1, MASK, {"secret": MASK}, 4]),
        (f"{__name__}.log_in", [MASK, 2, MASK, MASK]),
        ("no.such.task", [MASK] * 4),
    ],
)
def test_positional_arguments_go_by_their_parameters_names(name, shown):
    body = {"args": [1, 2, {"secret": 3}, 4], "kwargs": {"api_key": 5, "n": 6}}
    assert redact(body, name) == {"args": shown, "kwargs": {"api_key": MASK, "n": 6}}


def hide_cards(value):
    return {key: "***" if key == "card" else each for key, each in value.items()}


def test_redact_replaces_the_rule_for_meta_too(operator, settings):
    settings.PLAXQUEUE = {"REDACT": f"{__name__}.hide_cards"}
    id = get_queue("emails").send({"token": "visible", "card": "4242-1"}, meta={"card": "4242-2"}).id
    shown = operator.read("job_change", id)
    assert ("visible" in shown, "4242-" in shown) == (True, False)
