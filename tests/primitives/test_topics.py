import pytest
from django.db import transaction

from django_plaxqueue import create_primitive, get_primitive
from django_plaxqueue.errors import BodyTooLarge, Paused
from django_plaxqueue.models import Job
from tests.primitives.helpers import drained

pytestmark = pytest.mark.django_db


class Tenant:
    def on_send(self, meta):
        meta["tenant"] = 7


def test_each_subscribed_queue_of_any_group_gets_a_copy(jobs):
    default, publisher = get_primitive(), create_primitive("github", group="hooks")
    inboxes = [(jobs, "inbox"), (jobs, "log"), (default, "inbox"), (publisher, "own")]
    for primitive, queue in inboxes:
        assert primitive.topics.subscribe("pr-opened", queue)
    jobs.topics.subscribe("pr-closed", "closed")
    body = {"z": 10**30, "a": "\u0000 100% %(x)s"}
    assert publisher.topics.publish("pr-opened", body).delivered == 4
    for primitive, queue in inboxes:
        [envelope] = drained(primitive.queue(queue))
        assert envelope == {"topic": "pr-opened", "from": str(publisher.id), "body": body}
        assert list(envelope["body"]) == ["z", "a"]
    assert Job.objects.count() == 4


def test_subscribing_and_unsubscribing_twice_are_no_ops(jobs):
    other = create_primitive("other")
    other.topics.subscribe("news", "inbox")
    assert [jobs.topics.subscribe("news", "inbox") for _ in range(2)] == [True, False]
    assert [(each.topic, each.queue) for each in jobs.topics.subscriptions()] == [("news", "inbox")]
    assert jobs.topics.publish("news", 1).delivered == 2
    assert [jobs.topics.unsubscribe("news", "inbox") for _ in range(2)] == [True, False]
    assert jobs.topics.publish("news", 2).delivered == 1
    other.delete()
    assert jobs.topics.publish("news", 3).delivered == 0
    assert [envelope["body"] for envelope in drained(jobs.queue("inbox"))] == [1]


def test_a_paused_subscriber_gets_its_copy_but_a_paused_publisher_sends_none(jobs):
    jobs.topics.subscribe("news", "inbox")
    jobs.pause()
    assert get_primitive().topics.publish("news", 1).delivered == 1
    with pytest.raises(Paused):
        jobs.topics.publish("news", 2)
    assert jobs.count().visible == 1


def test_a_publish_rolls_back_with_the_caller(jobs):
    jobs.topics.subscribe("news", "inbox")
    with transaction.atomic():
        assert jobs.topics.publish("news", 1).delivered == 1
        transaction.set_rollback(True)
    assert not Job.objects.exists()


def test_the_size_limit_is_for_the_body_not_the_envelope(jobs):
    jobs.topics.subscribe("news", "inbox")
    jobs.topics.publish("news", "x" * 65_534)
    with pytest.raises(BodyTooLarge):
        jobs.topics.publish("news", "x" * 65_535)
    assert [len(envelope["body"]) for envelope in drained(jobs.queue("inbox"))] == [65_534]


def test_options_and_middleware_reach_each_copy(jobs, settings):
    settings.PLAXQUEUE = {"MIDDLEWARE": [f"{__name__}.Tenant"]}
    jobs.topics.subscribe("news", "inbox")
    jobs.topics.publish("news", 1, delay="1h", priority=5, max_attempts=None, meta={"trace": "a"})
    jobs.topics.publish("news", 2)
    assert [
        (job.priority, job.max_attempts, job.meta, (job.run_at - job.created_at).seconds)
        for job in jobs.queue("inbox").jobs().data
    ] == [(5, None, {"trace": "a", "tenant": 7}, 3600), (0, 10, {"tenant": 7}, 0)]


def test_one_statement_sends_and_one_wakes_however_many_subscribe(observer, jobs, django_assert_num_queries):
    queues = {f"inbox-{n}" for n in range(40)}
    for queue in queues:
        jobs.topics.subscribe("news", queue)
    observer.execute("LISTEN plaxqueue")
    with django_assert_num_queries(2):
        assert jobs.topics.publish("news", 1).delivered == 40
    heard = {note.payload for note in observer.notifies(timeout=30, stop_after=40)}
    assert heard == {f"{jobs.id} {queue} jobs" for queue in queues}


@pytest.mark.parametrize("change", [lambda p: p.resume(), lambda p: p.restore("s"), lambda p: p.fork("copy")])
def test_resume_restore_and_fork_wake_the_workers(observer, jobs, change):
    jobs.snapshot("s")
    jobs.pause()
    observer.execute("LISTEN plaxqueue")
    woken = getattr(change(jobs), "id", jobs.id)
    assert [note.payload for note in observer.notifies(timeout=30, stop_after=1)] == [f"{woken} * other"]
