import os
import signal
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import transaction

from django_plaxqueue import create_primitive, drain, get_primitive, get_queue, handler, job_options
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import Death, Job
from django_plaxqueue.testing import advance
from tests.client.helpers import bodies, fill, leased
from tests.events import tasks
from tests.tasks.declared import calls
from tests.tasks.site import BACKEND
from tests.waiting import wait_until

charges, refunds = get_queue("charges"), get_queue("refunds")


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


def declare(on_dead="refunds"):
    @handler("charges", on_dead=on_dead)
    def charge(job):
        if job.body == "give up":
            job.dead_letter("no such card")
        else:
            raise ValueError("declined")


def causes(queue=refunds):
    return sorted(
        (job.meta["cause"]["id"], job.meta["cause"]["error_type"]) for job in queue.jobs(limit=1000)
    )


def cancelled(body="job", queue=charges):
    id = queue.send(body).id
    queue.cancel(id)
    return id


def test_every_kind_of_death_gets_one_callback_although_its_process_had_no_handler(db):
    retried, rejected, lost = (leased(charges, max_attempts=1) for _ in range(3))
    retried.retry(error=KeyError("card"))
    rejected.dead_letter(OSError("gone"))
    expected = [
        (retried.id, "builtins.KeyError"),
        (rejected.id, "builtins.OSError"),
        (lost.id, "lease expired"),
        (cancelled(), "cancelled"),
        (charges.send(0, expires="1s").id, "expired"),
    ]
    advance("1m")
    assert not charges.receive()
    declare()
    expected += [
        (charges.send(0, max_attempts=1).id, "builtins.ValueError"),
        (charges.send("give up").id, None),
    ]
    charges.send("will be retried")
    for _ in range(2):
        drain()
        assert causes() == expected
    assert not Death.objects.exists()


def test_the_callback_has_the_same_body_tenant_and_meta_and_the_cause(db):
    declare()
    body, meta = {"z": 1e22, "a": "\x00\n"}, {"trace": "x" * 4000}
    id = charges.send(body, meta=meta, tenant="acme", delay="1h").id
    charges.cancel(id)
    drain()
    [job] = refunds.jobs()
    cause = {"id": id, "queue": "charges", "error_type": "cancelled", "error": "cancelled"}
    assert (job.body, job.tenant, job.meta) == (body, "acme", meta | {"cause": cause})


def test_each_death_counts_whatever_becomes_of_the_job_before_a_worker_comes(db):
    id = cancelled("first")
    charges.requeue(id, body="second")
    charges.cancel(id)
    charges.discard(id)
    with transaction.atomic():
        cancelled("rolled back")
        transaction.set_rollback(True)
    declare()
    drain()
    assert bodies(refunds.take(10)) == ["first", "second"]


def test_more_deaths_than_one_batch(db, caplog):
    caplog.set_level("CRITICAL", "django_plaxqueue")
    declare()
    ids = fill(charges, 450, expires="1s")
    advance("1m")
    drain()
    assert causes() == [(id, "expired") for id in ids]


def test_deaths_with_no_callback_are_forgotten_and_unknown_ones_wait_a_week(db):
    handler("charges")(lambda job: None)
    cancelled()
    cancelled(queue=get_queue("unknown"))
    advance("6d")
    drain()
    assert [death.queue for death in Death.objects.all()] == ["unknown"]
    advance("2d")
    drain()
    assert not Death.objects.exists()


def test_a_callback_waits_while_its_primitive_is_paused(db):
    billing = create_primitive("billing")
    declare(billing.queue("refunds"))
    id = cancelled()
    billing.pause()
    drain()
    billing.resume()
    drain()
    assert causes(billing.queue("refunds")) == [(id, "cancelled")]


def test_a_callback_whose_primitive_is_missing_waits_and_holds_up_no_other(db, caplog):
    billing = create_primitive("billing")
    declare(billing.queue("refunds"))
    handler("orders", on_dead="refunds")(lambda job: None)
    billing.delete()
    cancelled()
    other = cancelled(queue=get_queue("orders"))
    drain()
    assert (causes(), Death.objects.get().queue) == ([(other, "cancelled")], "charges")
    assert "on_dead jobs of queue charges cannot be sent yet" in caplog.text


def test_a_drain_that_never_runs_out_of_work_still_sends_callbacks(db):
    declare()
    handler("endless")(lambda job: get_queue("endless").send(0).id)
    get_queue("endless").send(0)
    id = cancelled()
    drain(limit="300ms")
    assert causes() == [(id, "cancelled")]


def test_snapshots_restores_and_forks_keep_a_pending_callback(transactional_db):
    declare()
    primitive, id = get_primitive(), cancelled()
    primitive.snapshot("pending")
    fork = primitive.fork("copy")
    drain()
    cancelled("undone by the restore")
    primitive.restore("pending")
    drain()
    drain(fork.queue("charges"))
    assert causes() == causes(fork.queue("refunds")) == [(id, "cancelled")]
    primitive.delete_snapshot("pending")
    assert not Death.objects.exists()


def test_a_task_is_called_back_after_its_last_retry_with_typed_arguments_and_its_own_options(db):
    order = uuid4()
    with job_options(meta={"trace": 1}):
        result = tasks.charge.enqueue(order, amount=Decimal("9.90"))
    drain()
    [(*arguments, meta)] = calls
    assert (arguments, meta["trace"]) == ([order, Decimal("9.90")], 1)
    dead, cause = get_queue("default").get(result.id), meta["cause"]
    assert (cause["id"], cause["result_id"], dead.attempts) == (dead.id, result.id, 2)
    assert (cause["error_type"], cause["error"][-8:]) == ("builtins.ValueError", "declined")
    callback = Job.objects.get(task=tasks.refund.module_path)
    assert (callback.priority, callback.concurrency_key) == (7, order.hex)
    get_queue("default").requeue(result.id)
    drain()
    assert len(calls) == 2


def test_a_callbacks_own_tenant_beats_the_dead_tasks(db):
    tasks.deliver.enqueue()
    drain()
    assert Job.objects.get(task=tasks.apologize.module_path).tenant == "support"


def test_the_idempotency_key_of_the_dead_task_does_not_swallow_its_callback(db):
    tasks.book.enqueue(7)
    tasks.book.enqueue(8)
    with job_options(idempotency_key=None):
        tasks.book.enqueue(9)
    tasks.undo.enqueue(9)
    drain()
    undone = Job.objects.filter(task=tasks.undo.module_path)
    assert sorted(job.body["args"] for job in undone) == [[7], [8], [9]]


def test_a_callback_that_does_not_fit_dies_in_plain_sight(db):
    tasks.misfit.enqueue()
    assert drain().dead == 2
    assert Job.objects.get(task=tasks.refund.module_path).error_type == "builtins.TypeError"


def test_a_default_for_all_tasks_is_not_its_own_callback(db, settings):
    options = {"on_dead": tasks.alert.module_path, "expires": "1h"}
    settings.TASKS = {"default": {"BACKEND": BACKEND, "OPTIONS": options}}
    tasks.broken.enqueue()
    assert (drain().dead, calls) == (2, [tasks.broken.module_path])
    assert not Job.objects.filter(expires_at=None).exists()


def test_a_callbacks_own_death_goes_to_its_own_on_dead(db):
    declare()
    handler("refunds", on_dead="alerts")(lambda job: job.dead_letter("bank closed"))
    cancelled("order")
    drain()
    [refund], [alert] = refunds.jobs(), get_queue("alerts").jobs()
    assert (alert.body, alert.meta["cause"]["id"]) == ("order", refund.id)


@pytest.mark.parametrize(
    "on_dead", ["charges", charges, "no spaces", print, tasks.refund, get_queue("refunds", using="other")]
)
def test_a_bad_on_dead_is_refused_at_the_declaration(on_dead):
    with pytest.raises(InvalidArgument, match="on_dead"):
        declare(on_dead)


def test_a_burst_runs_the_callbacks_of_failures_and_crashes(start, journal):
    sent = [charges.send(body, max_attempts=1).id for body in ("fail", "crash")]
    assert start("--burst").wait(60) == 0
    seen = sorted((entry.cause["id"], entry.cause["error_type"]) for entry in journal.find("refund"))
    assert seen == list(zip(sent, ["builtins.ValueError", "worker died"], strict=True))


@pytest.mark.slow
def test_a_sigkill_between_the_death_and_the_callbacks_commit_loses_and_doubles_nothing(start, journal):
    journal.open("stall")
    id = charges.send("fail", max_attempts=1).id
    worker = start()
    os.kill(journal.wait_for("stalled").pid, signal.SIGKILL)
    assert worker.wait(30) == -signal.SIGKILL
    assert (charges.get(id).status, causes()) == ("dead", [])
    (journal.folder / "stall").unlink()
    for _ in range(2):
        start()
    others = [cancelled(n) for n in range(30)]
    wait_until(lambda: not Death.objects.exists() and not Job.objects.filter(completed_at=None).exists())
    assert sorted(entry.cause["id"] for entry in journal.find("refund")) == [id, *others]
