"""The rules that hold for every statement of the store."""

import inspect
import re

import pytest
from django.db import transaction

from django_plaxqueue import Message, Queue, create_primitive, get_primitive, get_queue, job_options
from django_plaxqueue.models import Job
from django_plaxqueue.models.job import JobQuerySet
from django_plaxqueue.store import time_travel
from django_plaxqueue.store.jobs import claim_statement, due, retention
from django_plaxqueue.store.queries import rollups
from django_plaxqueue.values import messages
from tests.client.helpers import bodies, fill, ids, pass_time, sql


def test_claimable_is_one_queues_due_jobs_in_order_without_those_that_are_locked(live, session):
    locked, plain = fill(live, 2)
    urgent = live.send("urgent", priority=1).id
    live.send("delayed", delay="1h")
    live.send("parked", concurrency_key="k")
    [task] = live.send_rows([{"body": "0", "task": "a.task"}])
    get_queue("other").send("another queue")
    primitive = create_primitive("other")
    elsewhere = primitive.queue(live.name).send("another primitive")
    session().begin().run(lambda: Job.objects.select_for_update().get(id=locked))
    with transaction.atomic():
        assert ids(Job.objects.claimable(live.name)) == [urgent, plain]
        assert ids(Job.objects.claimable(live.name, tasks=True)) == [task.id]
        assert ids(Job.objects.claimable(live.name, primitive_id=primitive.id)) == [elsewhere.id]


def test_a_receive_claims_through_claimable(queue, monkeypatch, request):
    claimable = JobQuerySet.claimable
    monkeypatch.setattr(JobQuerySet, "claimable", lambda *a, **k: claimable(*a, **k).exclude(priority=1))
    claim_statement._statement.cache_clear()
    request.addfinalizer(claim_statement._statement.cache_clear)
    queue.send_batch(Message(n, priority=n) for n in range(3))
    assert bodies(queue.receive(10)) == [2, 0]


def test_a_job_that_is_parked_for_another_reason_holds_its_key(queue):
    first, _ = fill(queue, 2, concurrency_key="k")
    Job.objects.filter(id=first).update(parked_for="something else")
    assert [bodies(queue.take(10)) for _ in range(2)] == [[], []]
    queue.cancel(first)
    queue.requeue(first)
    assert [bodies(queue.take(10)) for _ in range(2)] == [[1], [0]]


def test_send_and_publish_show_the_declared_options():
    assert list(inspect.signature(Queue.send).parameters) == ["self", "body", *messages.OPTIONS]
    publish = get_primitive().topics.publish
    assert list(inspect.signature(publish).parameters) == ["topic", "body", *messages.PUBLISH_OPTIONS]
    with pytest.raises(TypeError, match="dedupe_key"):
        publish("news", 1, dedupe_key="k")


def test_publish_takes_the_options_of_a_block_that_it_supports(queue):
    topics = get_primitive().topics
    topics.subscribe("news", queue.name)
    with job_options(meta={"a": 1}, dedupe_key="k"):
        topics.publish("news", 1)
    assert [(job.meta, job.dedupe_key) for job in queue.jobs()] == [({"a": 1}, None)]


@pytest.mark.parametrize("keys", [[None], [None, None], ["a"], ["b", "a"]], ids=str)
def test_a_sent_task_learns_when_it_was_created(queue, keys):
    rows = [{"body": "0", "task": "a.task"} | ({"dedupe_key": key} if key else {}) for key in keys]
    sent = queue.send_rows(rows)
    assert [row["created_at"] for row in rows] == [queue.get(each.id).created_at for each in sent]


def test_each_new_task_has_a_secret_of_its_own_and_a_restore_keeps_it(queue):
    def secrets():
        return list(Job.objects.order_by("id").values_list("result_secret", flat=True))

    queue.send_rows(
        [{"body": "0", "task": "a.task", "result_secret": "given"}, {"body": "1", "task": "a.task"}]
    )
    queue.send("plain")
    before = secrets()
    get_primitive().snapshot("before")
    get_primitive().restore("before")
    assert (secrets(), before[0], before[2]) == (before, "given", None)
    get_primitive().fork("copy")
    queue.receive()[0].archive()
    sql("UPDATE plaxqueue_archived_job SET task = 'a.task'")
    queue.replay_archived(queue.archived()[0].id)
    made = [secret for secret in secrets()[1:] if secret]
    assert len(set(made)) == 4
    assert all(re.fullmatch("[0-9a-f]{32}", secret) for secret in made)


def test_a_role_with_grants_on_tables_only_can_do_everything(db):
    sql("CREATE ROLE tables_only")
    sql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO tables_only")
    sql("SET LOCAL ROLE tables_only")
    assert sql("SELECT has_sequence_privilege('plaxqueue_job_id_seq', 'USAGE, UPDATE')") == [(False,)]

    primitive = create_primitive("restricted")
    queue = primitive.queue("q")
    queue.configure(max_in_flight=20, rate="100/s")
    queue.hold()
    queue.release()
    sent = queue.send_batch(Message(key, dedupe_key=key, concurrency_key=key) for key in "fedcbaf")
    assert [each.duplicate for each in sent] == [False] * 6 + [True]
    jobs = queue.receive(10)
    assert bodies(jobs) == list("fedcba")
    jobs[0].heartbeat()
    jobs[0].ack()
    jobs[1].retry(0)
    jobs[2].dead_letter("no")
    jobs[3].archive()
    queue.cancel(jobs[4].id)
    pass_time(60)
    assert queue.select("dead").requeue() == 2
    queue.replay_archived(queue.archived()[0].id)
    primitive.topics.subscribe("news", "q")
    assert primitive.topics.publish("news", 1).delivered == 1
    primitive.snapshot("now")
    assert primitive.restore("now") == 7
    assert len(primitive.fork("copy").queue("q").take(10)) == 6
    assert due.next_work("default")
    rollups.roll_up("default")
    time_travel.advance("default", 10)
    list(retention.expire("default", dict.fromkeys(("done", "dead", "archive", "audit"), 1)))
    primitive.delete()
    assert not Job.objects.exists()
