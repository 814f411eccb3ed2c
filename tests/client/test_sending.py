from datetime import timedelta, timezone
from decimal import Decimal

import pytest
from django.db import transaction

from django_plaxqueue import Message, acting_as, create_primitive, get_primitive, get_queue
from django_plaxqueue.errors import InvalidArgument, NotFound
from django_plaxqueue.models import AuditEntry
from django_plaxqueue.store.jobs import insert
from tests.client.helpers import bodies, fill, ids, leased, now, pass_time, sql


class Decimals:
    encode, decode = str, Decimal


class Tenant:
    def on_send(self, meta):
        meta.setdefault("tenant", "acme")


def test_defaults(queue):
    before = now()
    sent = queue.send({"to": "sam"})
    job = queue.get(sent.id)
    assert sent.duplicate is False
    assert (job.id, job.queue, job.body, job.status) == (sent.id, "emails", {"to": "sam"}, "ready")
    assert (job.priority, job.attempts, job.max_attempts, job.meta) == (0, 0, 10, {})
    assert before <= job.created_at == job.updated_at == job.run_at <= now()
    unset = "lease_until dedupe_key idempotency_key last_error result progress completed_at"
    assert {getattr(job, name) for name in unset.split()} == {None}


def test_delay_counts_from_the_statement_and_not_from_the_transaction(queue):
    before = now()
    job = queue.get(queue.send(1, delay="5m").id)
    assert before <= job.run_at - timedelta(minutes=5) <= now()
    assert (job.status, queue.receive(), queue.take(), queue.count().visible) == ("ready", [], [], 0)
    pass_time(300)
    assert ids(queue.receive()) == [job.id]


def test_run_at_hides_a_job_until_then(queue):
    moment = now().astimezone(timezone(timedelta(hours=-7)))
    later = queue.send("later", run_at=moment + timedelta(hours=1))
    queue.send("overdue", run_at=moment - timedelta(hours=1))
    assert queue.get(later.id).run_at == moment + timedelta(hours=1)
    assert bodies(queue.receive(10)) == ["overdue"]


END_A_JOB = {
    # How it ends, and whether an idempotency key and a dedupe key are then free.
    "stays leased": (lambda queue, job: None, False, False),
    "retry": (lambda queue, job: job.retry(), False, False),
    "ack": (lambda queue, job: job.ack(), False, True),
    "dead_letter": (lambda queue, job: job.dead_letter("no"), False, True),
    "cancel": (lambda queue, job: queue.cancel(job.id), False, True),
    "delete": (lambda queue, job: job.delete(), True, True),
    "archive": (lambda queue, job: job.archive(), True, True),
    "purge": (lambda queue, job: (job.ack(), queue.purge("done")), True, True),
}


@pytest.mark.parametrize("ending", END_A_JOB)
@pytest.mark.parametrize("kind", ["idempotency_key", "dedupe_key"])
def test_how_long_a_key_is_held(queue, kind, ending):
    end, *frees = END_A_JOB[ending]
    first = queue.send("first", **{kind: "k"})
    assert queue.send("second", **{kind: "k"}) == (first.id, True)
    [job] = queue.receive(10)
    assert job.body == "first"
    end(queue, job)
    again = queue.send("third", **{kind: "k"})
    assert again.duplicate == (again.id == first.id) == (not frees[kind == "dedupe_key"])


def test_keys_are_apart_for_each_kind_queue_and_primitive(queue):
    queues = [queue, get_queue("other"), create_primitive("jobs").queue("emails")]
    sends = [(each, {kind: "k"}) for each in queues for kind in ("idempotency_key", "dedupe_key")]
    first = [each.send(1, **key) for each, key in sends]
    assert not any(sent.duplicate for sent in first)
    assert [each.send(1, **key) for each, key in sends] == [(sent.id, True) for sent in first]


def test_each_entry_of_a_batch_has_its_own_options(queue):
    moment = now() + timedelta(days=1)
    options = [
        {},
        {"priority": -3},
        {"max_attempts": None},
        {"max_attempts": 2, "meta": {"trace": 1}},
        {"run_at": moment},
        {"idempotency_key": "i"},
        {"dedupe_key": "d"},
        {"concurrency_key": "c"},
    ]
    *sent, delayed = queue.send_batch([*(Message(1, **each) for each in options), Message(1, delay="1h")])
    plain = queue.get(sent[0].id)
    defaults = {name: getattr(plain, name) for each in options for name in each}
    assert (plain.priority, plain.max_attempts, plain.meta) == (0, 10, {})
    for each, result in zip(options, sent, strict=True):
        assert {name: getattr(queue.get(result.id), name) for name in defaults} == defaults | each
    assert queue.get(delayed.id).run_at == plain.run_at + timedelta(hours=1)


def test_batch_flags_duplicates_inside_and_outside_it(queue):
    old = queue.send("old", dedupe_key="m")
    keys = ["z", None, "m", "a", "z", None]
    sent = queue.send_batch(Message(n, dedupe_key=key) for n, key in enumerate(keys))
    assert [each.duplicate for each in sent] == [False, False, True, False, True, False]
    assert (sent[2].id, sent[4].id) == (old.id, sent[0].id)
    assert bodies(queue.receive(10)) == ["old", 0, 1, 3, 5]


def test_empty_batch(queue):
    assert queue.send_batch(iter(())) == []


@pytest.mark.parametrize("keyed", [False, True])
def test_batch_of_several_statements_is_delivered_in_order(queue, monkeypatch, keyed):
    monkeypatch.setattr(insert, "CHUNK_ROWS", 2)
    sent = queue.send_batch(Message(n, idempotency_key=9 - n if keyed else None) for n in range(7))
    jobs = queue.receive(10)
    assert (bodies(jobs), ids(jobs)) == (list(range(7)), ids(sent))


@pytest.mark.parametrize("keyed", [False, True])
def test_batch_is_undone_when_its_last_statement_fails(live, monkeypatch, keyed):
    monkeypatch.setattr(insert, "CHUNK_ROWS", 2)
    sql("ALTER TABLE plaxqueue_job ADD CONSTRAINT not_four CHECK (body::text <> '4')")
    try:
        with pytest.raises(Exception, match="not_four"):
            live.send_batch(Message(n, dedupe_key=n if keyed else None) for n in range(5))
    finally:
        sql("ALTER TABLE plaxqueue_job DROP CONSTRAINT not_four")
    assert (live.jobs().data, AuditEntry.objects.count()) == ([], 0)


def test_batch_is_undone_when_its_iterable_raises(queue):
    with pytest.raises(ZeroDivisionError):
        queue.send_batch(Message(1 / n) for n in (2, 1, 0))
    assert queue.jobs().data == []


def test_middleware_adds_to_a_copy_of_meta(queue, settings):
    settings.PLAXQUEUE = {"MIDDLEWARE": [f"{__name__}.Tenant"]}
    meta = {"trace": 1}
    queue.send(1)
    queue.send_batch([Message(2, meta=meta)])
    assert [job.meta for job in queue.receive(10)] == [{"tenant": "acme"}, {"trace": 1, "tenant": "acme"}]
    assert meta == {"trace": 1}
    with pytest.raises(InvalidArgument, match="meta"):
        queue.send(1, meta=[])


def test_codec(db):
    prices = get_queue("prices", codec=Decimals())
    job = leased(prices, Decimal("1.10"))
    assert (job.body, job.data.body, prices.get(job.id).body) == (Decimal("1.10"), "1.10", "1.10")


@pytest.mark.parametrize(
    "get",
    [lambda q: q.receive(2), lambda q: q.take(2), lambda q: q.process(list, 2)],
    ids=["receive", "take", "process"],
)
def test_body_that_will_not_decode_fails_that_job_alone(db, get):
    plain = get_queue("prices")
    bad, last_try, *_ = plain.send_batch(
        [Message("bad"), Message("bad", max_attempts=1), Message("1"), Message("2"), Message("3")]
    )
    assert bodies(get(get_queue("prices", codec=Decimals()))) == [Decimal(1), Decimal(2)]
    failed = [plain.get(bad.id), plain.get(last_try.id)]
    assert [(job.status, job.attempts) for job in failed] == [("ready", 1), ("dead", 1)]
    assert "InvalidOperation" in failed[0].last_error


def test_decoding_that_outlasts_the_lease_and_fails_does_not_loop(db):
    class Slow(Decimals):
        def decode(self, value):
            pass_time(60)
            raise ValueError

    get_queue("prices").send("bad", max_attempts=None)
    assert get_queue("prices", codec=Slow()).receive() == []


def test_each_send_commits_with_its_audit_entry(queue):
    with transaction.atomic():
        queue.send("rolled back")
        transaction.set_rollback(True)
    with acting_as("importer"):
        batch = fill(queue, 3)
    single = queue.send(1, dedupe_key="k").id
    queue.send(1, dedupe_key="k")
    assert list(AuditEntry.objects.order_by("id").values_list("actor", "action", "queue", "job_ids")) == [
        ("importer", "send", "emails", batch),
        ("code", "send", "emails", [single]),
    ]


def test_queue_follows_its_primitive_when_that_is_made_again(db):
    sender, receiver, settler, batcher = (get_primitive("jobs").queue("emails") for _ in range(4))
    for body in ("old", "new"):
        primitive = create_primitive("jobs")
        sender.send_batch([Message(body), Message(body)])
        first, second = receiver.receive(2)
        settler.ack(first.receipt)
        assert batcher.ack_batch([second.receipt]) == []
        assert bodies(primitive.queue("emails").jobs("done").data) == [body, body]
        primitive.delete()


def test_queue_of_a_deleted_primitive_is_not_found(db):
    primitive = create_primitive("jobs")
    queues = [primitive.queue("emails"), get_primitive("jobs").queue("emails")]
    queues[1].send(1)
    primitive.delete()
    for queue in queues:
        for call in (queue.receive, queue.take, queue.count, queue.jobs, queue.hold, queue.archived):
            with pytest.raises(NotFound, match="no primitive"):
                call()
        with pytest.raises(NotFound, match="no primitive"):
            queue.send(1)
