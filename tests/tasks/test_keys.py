"""Whose key it is, where tasks and tenants share a queue."""

import pytest

from django_plaxqueue import (
    Message,
    current_job,
    drain,
    enqueue_many,
    get_queue,
    job_options,
    task_options,
)
from django_plaxqueue.backend.framework import TaskResultStatus
from django_plaxqueue.errors import AlreadyExists
from django_plaxqueue.models import Job
from tests.tasks.declared import task

pytestmark = pytest.mark.django_db
KINDS = ["idempotency_key", "dedupe_key", "debounce_key"]


@task
def mail(text):
    return [current_job().tenant, text]


@task
@task_options(aliases=["shop.tasks.old_bill"])
def bill(text):
    return text


@task
def sized(size) -> list[str]:
    return ["x" * size]


@pytest.mark.parametrize("kind", KINDS)
def test_no_tenant_gets_the_job_or_the_arguments_of_another(kind):
    def enqueue(tenant):
        with job_options(tenant=tenant, **{kind: 7}):
            return mail.enqueue(f"for {tenant}")

    tenants = ["acme", "bolt", None]
    first, again = [list(map(enqueue, tenants)) for _ in range(2)]
    drain()

    assert [each.id for each in again] == [each.id for each in first]
    assert [mail.get_result(each.id).return_value for each in first] == [[t, f"for {t}"] for t in tenants]


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_keeps_the_keys_of_its_tenants_apart(kind):
    queue, tenants = get_queue("hooks"), ["acme", "bolt", None] * 2

    sent = queue.send_batch([Message(tenant, tenant=tenant, **{kind: 7}) for tenant in tenants])

    assert [each.duplicate for each in sent] == [False] * 3 + [True] * 3
    assert [(queue.get(each.id).tenant, queue.get(each.id).body) for each in sent] == [
        (t, t) for t in tenants
    ]
    assert len(queue.receive(10)) == 3


def test_a_requeue_minds_only_the_dedupe_keys_of_the_same_tenant():
    queue = get_queue("hooks")
    dead = [queue.send(1, tenant=tenant, dedupe_key=7).id for tenant in ("acme", "bolt", "cole")]
    for id in dead:
        queue.cancel(id)
    queue.send(2, tenant="acme", dedupe_key=7)

    queue.select("dead").requeue()

    assert [queue.get(id).status for id in dead] == ["dead", "ready", "ready"]


@pytest.mark.parametrize("kind", ["dedupe_key", "debounce_key"])
def test_two_tasks_with_one_key_both_run(kind):
    with job_options(**{kind: 7}):
        ids = [each.enqueue("text").id for each in (mail, bill, mail, bill)]

    assert ids[:2] == ids[2:]
    assert drain().done == 2


def test_the_idempotency_key_of_another_task_is_refused():
    with job_options(idempotency_key=7):
        mail.enqueue("text")
        with pytest.raises(AlreadyExists, match=r"'7'.*test_keys\.mail.*prefix"):
            bill.enqueue("text")


@task
@task_options(idempotency_key=lambda pk: pk)
def keyed(pk): ...


def test_a_batch_with_a_refused_key_adds_nothing():
    with job_options(idempotency_key=7):
        mail.enqueue("text")

    with pytest.raises(AlreadyExists):
        enqueue_many(keyed, [[6], [7]])

    assert Job.objects.count() == 1


def test_a_renamed_task_keeps_its_idempotency_keys():
    with job_options(idempotency_key=7):
        first = bill.enqueue("text")
        Job.objects.update(task="shop.tasks.old_bill")

        assert bill.enqueue("text").id == first.id


def test_a_return_value_that_was_not_stored_cannot_be_taken_for_the_real_one():
    result = sized.enqueue(70_000)
    drain()
    result.refresh()

    assert result.status == TaskResultStatus.SUCCESSFUL
    with pytest.raises(ValueError, match=r"was not stored.*65,?536"):
        result.return_value  # noqa: B018
