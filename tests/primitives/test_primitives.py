import inspect
from datetime import timedelta
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.apps import apps
from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

import django_plaxqueue as plaxqueue
from django_plaxqueue import Message, create_primitive, get_primitive, get_queue, list_primitives
from django_plaxqueue.client.events import send_event
from django_plaxqueue.client.topics import Topics
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, NotFound, Paused
from django_plaxqueue.models import AuditEntry, Primitive, Sample, Schedule
from django_plaxqueue.store.queries.rollups import roll_up
from tests.primitives.helpers import fill, rows, start_script

pytestmark = pytest.mark.django_db


def names(primitives):
    return [f"{primitive.group}/{primitive.name}" for primitive in primitives]


def test_clients_of_one_primitive_are_equal(jobs):
    assert list_primitives(group="agent-42") == [jobs]
    assert {jobs, get_primitive(id=jobs.id), get_primitive("jobs", group="agent-42")} == {jobs}
    assert jobs not in (get_primitive(), jobs.fork("copy"), jobs.id)


def test_a_name_is_unique_in_its_group_only(jobs):
    with transaction.atomic():
        with pytest.raises(AlreadyExists):
            create_primitive("jobs", group="agent-42")
        assert create_primitive("jobs", group="agent-43").id != jobs.id


def test_a_primitive_is_found_on_first_use(jobs, django_assert_num_queries):
    with django_assert_num_queries(0):
        by_name, by_id = get_primitive("jobs", group="agent-42"), get_primitive(id=str(jobs.id))
        missing = get_primitive("jobs")
        missing.queue("mail")
        assert repr(missing) == "<Primitive default/jobs>"
    assert by_name.id == jobs.id
    assert (by_id.group, by_id.name, by_id.paused, by_id.created_at) == (
        "agent-42",
        "jobs",
        False,
        jobs.created_at,
    )
    with pytest.raises(NotFound, match="no primitive 'jobs' in group 'default'"):
        missing.count()


def test_a_name_follows_a_primitive_that_is_made_again_and_an_id_does_not(jobs):
    by_name = get_primitive("jobs", group="agent-42")
    by_name.topics.publish("news", 1)
    jobs.delete()
    again = create_primitive("jobs", group="agent-42")
    again.topics.subscribe("news", "inbox")
    by_name.topics.publish("news", 2)
    assert by_name.queue("inbox").take()[0].body["from"] == str(again.id)
    with pytest.raises(NotFound):
        jobs.count()


def test_listing_is_one_query_and_always_has_the_default(jobs, django_assert_num_queries):
    create_primitive("zoo")
    with django_assert_num_queries(1):
        assert names(list_primitives()) == ["agent-42/jobs", "default/default", "default/zoo"]
    get_primitive().pause()
    assert [(each.name, each.paused) for each in list_primitives("default")] == [
        ("default", True),
        ("zoo", False),
    ]
    assert names(list_primitives(group="agent-42")) == ["agent-42/jobs"]
    assert list_primitives("nobody") == []


def test_the_default_primitive_is_get_queues_and_cannot_be_made_or_deleted(jobs):
    get_queue("mail").send(1)
    assert get_primitive("default", group="default").count("mail").visible == 1
    with pytest.raises(AlreadyExists):
        create_primitive("default")
    with pytest.raises(AlreadyExists):
        jobs.fork("default", group="default")
    with pytest.raises(InvalidArgument, match="cannot be deleted"):
        get_primitive().delete()
    assert list(Primitive.objects.values_list("name", flat=True)) == ["jobs"]
    assert get_queue("mail").count().visible == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda p: create_primitive("a b"),
        lambda p: create_primitive("a", group=""),
        lambda p: get_primitive(""),
        lambda p: get_primitive("a", group="x" * 81),
        lambda p: get_primitive(id="7"),
        lambda p: get_primitive(id=uuid4(), group="a"),
        lambda p: list_primitives(""),
        lambda p: p.count("é"),
        lambda p: p.snapshot(""),
        lambda p: p.restore(None),
        lambda p: p.restore("a", wait="soon"),
        lambda p: p.preview_restore("a\0"),
        lambda p: p.delete_snapshot(7),
        lambda p: p.fork("a", group=""),
        lambda p: p.delete(wait=-1),
        lambda p: p.topics.subscribe("a.b", "inbox"),
        lambda p: p.topics.unsubscribe("a", "in box"),
        lambda p: p.topics.publish('a"', 1),
        lambda p: p.topics.publish("a", float("nan")),
        lambda p: p.topics.publish("a", 1, priority=101),
        lambda p: p.topics.publish("a", 1, meta=[]),
        lambda p: plaxqueue.audit_entries(limit=0),
        lambda p: plaxqueue.audit_entries(after="x"),
    ],
)
def test_bad_input_is_refused_before_any_sql(call, django_assert_num_queries):
    with django_assert_num_queries(0), pytest.raises(InvalidArgument):
        call(get_primitive("jobs"))


def test_statistics_for_each_queue(jobs):
    fill(jobs)
    fill(create_primitive("other"))
    hour_ago = timezone.now() - timedelta(hours=1)
    jobs.queue("mail").send(1, run_at=hour_ago)
    jobs.queue("later").send(1, delay="1h")
    found = {each.queue: each for each in jobs.queues()}
    assert [(q.queue, q.ready, q.delayed, q.leased, q.done, q.dead) for q in found.values()] == [
        ("later", 1, 1, 0, 0, 0),
        ("mail", 3, 1, 1, 1, 1),
        ("reports", 3, 0, 0, 0, 0),
    ]
    assert (found["mail"].oldest_ready_at, found["later"].oldest_ready_at) == (hour_ago, None)
    assert (jobs.count(), jobs.count("mail"), jobs.count("none")) == ((5, 1), (2, 1), (0, 0))


def test_a_queue_is_listed_while_it_has_jobs_or_settings(jobs, settings):
    settings.PLAXQUEUE = {"QUEUES": {"mail": {"rate": "1/1s"}}}
    jobs.queue("held").hold()
    jobs.queue("limited").configure(max_in_flight=1)
    sent = jobs.queue("used").send(1)
    assert [(q.queue, q.held) for q in jobs.queues()] == [("held", True), ("limited", False), ("used", False)]
    jobs.queue("held").release()
    jobs.queue("limited").configure(reset=True)
    jobs.queue("used").discard(sent.id)
    assert jobs.queues() == []
    assert [q.queue for q in get_primitive().queues()] == ["mail"]


@pytest.mark.parametrize("default", [True, False])
def test_a_pause_stops_sends_and_receives_but_not_settling(jobs, default):
    primitive, other = (get_primitive(), jobs) if default else (jobs, get_primitive())
    queue = primitive.queue("mail")
    queue.send_batch([Message(1), Message(2)])
    [leased] = queue.receive()
    primitive.pause()
    assert primitive.paused
    for call in (
        lambda: queue.send(3),
        lambda: queue.send_batch([Message(3, dedupe_key="a"), Message(4)]),
        lambda: primitive.topics.publish("news", 3),
        queue.receive,
        queue.take,
        lambda: queue.process(list),
    ):
        with pytest.raises(Paused):
            call()
    leased.heartbeat()
    leased.ack()
    other.queue("mail").send(1)
    primitive.resume()
    assert [job.body for job in queue.receive(10)] == [2]


def test_a_pause_holds_in_a_process_that_was_already_sending(site_env, jobs):
    code = """
        import sys
        queue = get_primitive("jobs", group="agent-42").queue("mail")
        for _ in sys.stdin:
            try:
                print(len(queue.send_batch([Message(n) for n in range(2)]) + queue.take()))
            except errors.Paused as error:
                print(error.code)
    """
    with start_script(code, site_env) as process:

        def ask():
            print(file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        assert {ask() for _ in range(12)} == {"3"}  # By now its statements are prepared.
        jobs.pause()
        assert ask() == "paused"
        jobs.resume()
        assert ask() == "3"


def test_a_pause_keeps_a_send_whose_transaction_is_open(left_open, jobs):
    with left_open(lambda: jobs.queue("mail").send(1, dedupe_key="a")):
        jobs.pause()
    assert jobs.count().visible == 1


def test_deleting_leaves_nothing_but_audit_entries(jobs):
    def sizes(primitive):
        return {
            model.__name__: model.objects.filter(primitive_id=primitive.id).count()
            for model in apps.get_app_config("django_plaxqueue").get_models()
            if hasattr(model, "primitive_id") and model._meta.concrete_model is not AuditEntry
        }

    other = create_primitive("other")
    for primitive in (jobs, other):
        leased = fill(primitive)
        primitive.snapshot()
        primitive.topics.subscribe("news", "mail")
        Sample.objects.create(primitive_id=primitive.id, queue="mail", outcome="done", task="a.task", count=1)
        roll_up("default")
        leased.archive()
        primitive.queue("mail").hold()
        running = primitive.queue("running")
        running.send(1)
        running.cancel(running.receive()[0].id)
        Schedule.objects.create(name=primitive.name, saved=True, primitive_id=primitive.id, next_at=Now())
        hooks = primitive.queue("hooks")
        hooks.configure(tenant="*", rate="1/1h")
        sent = hooks.send_batch(Message(n, tenant="acme") for n in range(2))
        hooks.receive()
        send_event(sent[1].id, "go")
    jobs.queue("last").send(1)
    jobs.queue("last").take()
    before, entries = sizes(other), AuditEntry.objects.count()
    assert all(sizes(jobs).values())

    jobs.delete()
    assert not any(sizes(jobs).values())
    assert sizes(other) == before
    assert names(list_primitives()) == ["default/default", "default/other"]
    assert AuditEntry.objects.count() == entries + 1


@pytest.mark.parametrize(
    "call",
    [
        *("queues", "count", "pause", "resume", "snapshot", "snapshots", "delete"),
        lambda p: p.fork("copy"),
        lambda p: p.restore("a"),
        lambda p: p.queue("mail").send(1),
        lambda p: p.topics.subscribe("news", "mail"),
        lambda p: p.topics.subscriptions(),
        lambda p: p.topics.publish("news", 1),
    ],
)
def test_a_deleted_primitive_is_not_found(jobs, call):
    jobs.delete()
    with pytest.raises(NotFound, match="no primitive"):
        getattr(jobs, call)() if isinstance(call, str) else call(jobs)
    assert rows(jobs) == []


@pytest.mark.parametrize("client", [plaxqueue.Primitive, Topics])
def test_every_method_that_queries_has_a_twin(client):
    methods = dict(inspect.getmembers(client, inspect.isfunction))
    plain = {name for name, f in methods.items() if name[0] != "_" and not inspect.iscoroutinefunction(f)}
    assert {name for name in plain if f"a{name}" not in methods} <= {"queue", "publish_row"}


def test_the_lifecycle_from_async_code():
    async def story():
        made = await plaxqueue.acreate_primitive("jobs", group="g")
        found = await plaxqueue.aget_primitive(id=made.id)
        assert (found.group, found.name, found.paused) == ("g", "jobs", False)
        await found.topics.asubscribe("news", "inbox")
        snapshot = await found.asnapshot()
        assert (await found.topics.apublish("news", 1)).delivered == 1
        copy = await found.afork("copy")
        await found.arestore(snapshot.name)
        assert ((await found.acount()).visible, (await copy.acount()).visible) == (0, 1)
        await found.adelete()
        assert (await plaxqueue.aaudit_entries(limit=1)).data[0].action == "delete_primitive"
        return names(await plaxqueue.alist_primitives("g"))

    assert async_to_sync(story)() == ["g/copy"]
