"""Random operations, against a plain model of what they should do."""

import copy
import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from django_plaxqueue import Message, get_primitive
from django_plaxqueue.errors import AlreadyExists, InvalidArgument, LeaseExpired, Paused, ReceiptMismatch
from django_plaxqueue.models import Job as Row
from tests.client.helpers import pass_time, sql

#: In every body, result and error, so that the audit log can be searched for them.
SECRET = "s3cret"
UNFINISHED = ("ready", "leased")

RATES = ["1/30m", "3/30m", None]
PICK = st.integers(0, 1000)
HOURS = st.sampled_from([0, 0, 0, 1])
OPTIONS = st.tuples(
    st.fixed_dictionaries(
        {
            "priority": st.sampled_from([0, 0, 1, -100]),
            "max_attempts": st.sampled_from([1, 2, None]),
            "concurrency_key": st.sampled_from([None, None, "x", "y"]),
            "tenant": st.sampled_from([None, None, "a", "a", "b", "c"]),
        }
    ),
    st.sampled_from([{}, {}, {}, {"idempotency_key": "k"}, {"dedupe_key": "k"}, {"dedupe_key": "l"}]),
    HOURS,
)


@dataclass
class Job:
    body: object
    #: The hour in which it is due, and the order within that hour.
    run_at: tuple
    priority: int = 0
    max_attempts: int | None = 10
    concurrency_key: str | None = None
    tenant: str | None = None
    idempotency_key: str | None = None
    dedupe_key: str | None = None
    status: str = "ready"
    attempts: int = 0
    #: It was delivered, and so has its concurrency key until it finishes.
    started: bool = False
    receipt: str | None = None
    lease_until: int | None = None
    lapsed: set = field(default_factory=set)

    def end_lease(self, status):
        self.status, self.receipt, self.lease_until = status, None, None

    def fail(self):
        spent = self.max_attempts is not None and self.attempts >= self.max_attempts
        self.end_lease("dead" if spent else "ready")

    def copied(self):
        job = replace(self, lapsed=set())
        if job.status == "leased":
            job.end_lease("ready")
            # A copy has at least one attempt left.
            job.attempts = min(job.attempts, (job.max_attempts or job.attempts + 1) - 1)
        return job


class Store:
    """One primitive with one queue, and its model."""

    def __init__(self, primitive):
        self.primitive, self.queue = primitive, primitive.queue("q")
        self.jobs, self.snapshots = {}, []
        #: By receipt: the key that a cancelled run keeps, and until when.
        self.revoked = {}
        self.paused = self.held = self.subscribed = False
        #: Of tenants: those on hold, the limits by name or "*", and the deliveries that a rate has counted.
        self.held_tenants, self.limits, self.delivered = set(), {}, Counter()

    def having(self, *statuses, **values):
        return {
            id: job
            for id, job in self.jobs.items()
            if job.status in statuses and all(getattr(job, name) == value for name, value in values.items())
        }

    def twin(self, options):
        for kind, statuses in [
            ("idempotency_key", (*UNFINISHED, "done", "dead")),
            ("dedupe_key", UNFINISHED),
        ]:
            if options.get(kind):
                return next(
                    iter(self.having(*statuses, tenant=options["tenant"], **{kind: options[kind]})), None
                )
        return None

    def in_line(self, hour):
        def has_key(id, job):
            if any(key == job.concurrency_key and until > hour for key, until in self.revoked.values()):
                return False
            mates = self.having(*UNFINISHED, concurrency_key=job.concurrency_key)
            return id == min(mates, key=lambda mate: (not mates[mate].started, mates[mate].run_at, mate))

        due = {
            id: job
            for id, job in self.having("ready").items()
            if job.run_at[0] <= hour and (not job.concurrency_key or has_key(id, job))
        }
        return sorted(due, key=lambda id: (-due[id].priority, due[id].run_at, id))

    def limits_of(self, tenant):
        return self.limits.get("*", {}) | self.limits.get(tenant, {}) if tenant else {}

    def deliverable(self, hour):
        """The jobs in line that their tenants' holds and limits let through."""
        allowed, given = [], Counter()
        for id in self.in_line(hour):
            tenant = self.jobs[id].tenant
            most, rate = (self.limits_of(tenant).get(name) for name in ("max_in_flight", "rate"))
            if not (
                tenant in self.held_tenants
                or (most and len(self.having("leased", tenant=tenant)) + given[tenant] >= most)
                or (rate and self.delivered[tenant] + given[tenant] >= int(rate.partition("/")[0]))
            ):
                allowed.append(id)
                given[tenant] += 1
        return allowed

    def check_order(self, found, allowed, count):
        """Whose turn is first depends on the past, so this checks all else: priorities, order and shares."""
        jobs = self.jobs
        assert [jobs[id].priority for id in found] == [jobs[id].priority for id in allowed[:count]]
        for tenant in {jobs[id].tenant for id in found}:
            got, line = ([id for id in ids if jobs[id].tenant == tenant] for ids in (found, allowed))
            assert got == line[: len(got)]
        for position, id in enumerate(found):
            before = found[:position]
            peers = [
                each for each in allowed if jobs[each].priority == jobs[id].priority and jobs[each].tenant
            ]
            had = Counter(jobs[each].tenant for each in peers if each in before)
            waiting = {jobs[each].tenant for each in peers if each not in before}
            assert all(had[jobs[id].tenant] <= had[tenant] for tenant in waiting)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        # Not atomic(), inside which receive() refuses to run.
        sql("SAVEPOINT example")
        self.hour, self.ticks = 0, itertools.count()
        self.stores = [Store(get_primitive())]
        self.store = self.stores[0]
        self.receipts, self.audited_up_to = [], 0
        #: What the last step should have audited: (primitive, action, job id or None).
        self.changes = []

    def teardown(self):
        sql("ROLLBACK TO example")

    def due_in(self, hours):
        return self.hour + hours, next(self.ticks)

    def expect(self, action, id=None, store=None):
        self.changes.append((str((store or self.store).primitive.id), action, id))

    def refused_if_paused(self, call):
        if self.store.paused:
            with pytest.raises(Paused):
                call()
        return self.store.paused

    @initialize(entries=st.lists(OPTIONS, min_size=4, max_size=8), subscribe=st.booleans())
    def start(self, entries, subscribe):
        self.send(entries)
        self.receive(2, 1)
        if subscribe:
            self.toggle_subscription()

    @rule(entries=st.lists(OPTIONS, min_size=1, max_size=4))
    def send(self, entries):
        entries = [([SECRET, next(self.ticks)], options | key, hours) for options, key, hours in entries]
        messages = [Message(body, delay=f"{hours}h", **options) for body, options, hours in entries]
        if self.refused_if_paused(lambda: self.store.queue.send_batch(messages)):
            return
        for (body, options, hours), sent in zip(entries, self.store.queue.send_batch(messages), strict=True):
            if twin := self.store.twin(options):
                assert sent == (twin, True)
            else:
                assert not sent.duplicate
                self.store.jobs[sent.id] = Job(body, self.due_in(hours), **options)
                self.expect("send", sent.id)

    def claim(self, action, count, call):
        """Reclaim and claim in the model, and return the jobs of both sides in pairs."""
        store = self.store
        if self.refused_if_paused(call):
            return []
        for id, job in store.having("leased").items():
            if job.lease_until <= self.hour:
                job.lapsed.add(job.receipt)
                job.fail()
                self.expect("dead_letter" if job.status == "dead" else "lose", id)
        allowed, found = [] if store.held else store.deliverable(self.hour), call()
        store.check_order([job.id for job in found], allowed, count)
        for id in (job.id for job in found):
            store.delivered[store.jobs[id].tenant] += bool(store.limits_of(store.jobs[id].tenant).get("rate"))
            store.jobs[id].attempts += 1
            store.jobs[id].started = True
            self.expect(action, id)
        return [(store.jobs[job.id], job) for job in found]

    @rule(count=st.integers(1, 4), hours=st.integers(1, 2))
    def receive(self, count, hours):
        for job, received in self.claim(
            "receive", count, lambda: self.store.queue.receive(count, f"{hours}h")
        ):
            job.status, job.receipt, job.lease_until = "leased", received.receipt, self.hour + hours
            assert (received.body, received.attempts) == (job.body, job.attempts)
            self.receipts.append((self.store, received.id, received.receipt))

    @rule(count=st.integers(1, 2))
    def take(self, count):
        for job, _ in self.claim("take", count, lambda: self.store.queue.take(count)):
            job.status = "done"

    @precondition(lambda self: self.receipts)
    @rule(
        uses=st.lists(
            st.tuples(
                st.integers(1, 4),
                st.sampled_from(["ack", "retry", "snooze", "dead_letter", "delete", "archive", "heartbeat"]),
                HOURS,
            ),
            min_size=1,
            max_size=3,
        )
    )
    def settle(self, uses):
        for age, action, hours in uses:
            self.use_receipt(*self.receipts[-min(age, len(self.receipts))], action, hours)

    def use_receipt(self, store, id, receipt, action, hours):
        arguments = {
            "ack": [SECRET],
            "retry": [f"{hours}h", SECRET],
            "snooze": [f"{hours}h"],
            "dead_letter": [SECRET],
            "heartbeat": ["2h"],
        }.get(action, [])
        job = store.jobs.get(id) or Job(None, ())
        if job.receipt != receipt or job.lease_until <= self.hour:
            with pytest.raises(ReceiptMismatch) as caught:
                getattr(store.queue, action)(receipt, *arguments)
            assert (caught.type is LeaseExpired) == (receipt in {job.receipt, *job.lapsed})
            if action != "heartbeat":
                store.revoked.pop(receipt, None)
            return
        getattr(store.queue, action)(receipt, *arguments)
        match action:
            case "heartbeat":
                job.lease_until = self.hour + 2
                return
            case "ack" | "dead_letter":
                job.end_lease("done" if action == "ack" else "dead")
            case "delete" | "archive":
                del store.jobs[id]
            case "retry":
                job.fail()
            case "snooze":
                job.end_lease("ready")
                job.attempts -= 1
        if job.status == "ready":
            job.run_at = self.due_in(hours)
        self.expect("dead_letter" if job.status == "dead" else action, id, store)

    @rule()
    def an_hour_passes(self):
        self.hour += 1
        pass_time(3600)
        for store in self.stores:
            store.delivered.clear()

    @rule(tenant=st.sampled_from("ab"))
    def hold_or_release_tenant(self, tenant):
        held = tenant in self.store.held_tenants
        (self.store.queue.release if held else self.store.queue.hold)(tenant=tenant)
        self.store.held_tenants ^= {tenant}
        self.expect("release_hold" if held else "hold")

    @rule(
        tenant=st.sampled_from("*a"),
        limits=st.fixed_dictionaries(
            {}, optional={"max_in_flight": st.sampled_from([1, 2, None]), "rate": st.sampled_from(RATES)}
        ),
    )
    def limit_tenant(self, tenant, limits):
        self.store.queue.configure(tenant=tenant, reset=True, **limits)
        self.store.limits[tenant] = limits
        self.expect("configure")

    @precondition(lambda self: self.store.jobs)
    @rule(
        pick=PICK, action=st.sampled_from(["requeue", "requeue", "cancel", "discard"]), fitting=st.booleans()
    )
    def mend(self, pick, action, fitting):
        store = self.store
        statuses = {"requeue": ("done", "dead"), "cancel": UNFINISHED, "discard": ("ready", "done", "dead")}[
            action
        ]
        ids = list((fitting and store.having(*statuses)) or store.jobs)
        id = ids[pick % len(ids)]
        job, call = store.jobs[id], getattr(store.queue, action)
        taken = action == "requeue" and store.twin({"dedupe_key": job.dedupe_key, "tenant": job.tenant})
        if job.status not in statuses or taken:
            with pytest.raises(AlreadyExists if job.status in statuses else InvalidArgument):
                call(id)
            return
        call(id)
        self.expect(action, id)
        if action == "requeue":
            job.status, job.attempts, job.started, job.run_at = "ready", 0, False, self.due_in(0)
        elif action == "cancel":
            if job.receipt:
                store.revoked[job.receipt] = job.concurrency_key, job.lease_until
            job.end_lease("dead")
        else:
            del store.jobs[id]

    @rule(status=st.sampled_from(["done", "dead"]))
    def purge(self, status):
        gone = self.store.having(status)
        assert self.store.queue.purge(status) == len(gone)
        for id in gone:
            del self.store.jobs[id]
            self.expect("purge", id)

    @rule(how=st.sampled_from(["held", "paused"]))
    def stop_or_go_on(self, how):
        store = self.store
        if store.paused:
            store.primitive.resume()
            store.paused = False
            self.expect("resume")
        elif store.held:
            store.queue.release()
            store.held = False
            self.expect("release_hold")
        else:
            store.primitive.pause() if how == "paused" else store.queue.hold()
            setattr(store, how, True)
            self.expect("pause" if how == "paused" else "hold")

    @rule()
    def snapshot(self):
        store = self.store
        assert store.primitive.snapshot(f"s{len(store.snapshots)}").job_count == len(store.jobs)
        store.snapshots.append({id: job.copied() for id, job in store.jobs.items()})
        self.expect("snapshot")

    @precondition(lambda self: self.store.snapshots)
    @rule(pick=PICK)
    def restore(self, pick):
        number = pick % len(self.store.snapshots)
        self.store.primitive.restore(f"s{number}")
        self.store.jobs = copy.deepcopy(self.store.snapshots[number])
        self.expect("restore")

    @rule(pick=PICK)
    def fork_or_switch(self, pick):
        if len(self.stores) < 2:
            fork = Store(self.store.primitive.fork("copy", group="staging"))
            originals = [job for _, job in sorted(self.store.jobs.items())]
            for record, job in zip(fork.queue.jobs(limit=1000).data, originals, strict=True):
                fork.jobs[record.id] = job.copied()
            self.stores.append(fork)
            self.expect("create", store=fork)
            self.expect("fork", store=fork)
        self.store = self.stores[pick % 2]

    @rule()
    def toggle_subscription(self):
        action = "unsubscribe" if self.store.subscribed else "subscribe"
        getattr(self.store.primitive.topics, action)("topic", "q")
        self.store.subscribed = not self.store.subscribed
        self.expect(action)

    @rule()
    def publish(self):
        publisher = self.store.primitive
        if self.refused_if_paused(lambda: publisher.topics.publish("topic", SECRET)):
            return
        subscribers = [store for store in self.stores if store.subscribed]
        assert publisher.topics.publish("topic", SECRET).delivered == len(subscribers)
        for store in subscribers:
            id = store.queue.jobs(limit=1000).data[-1].id
            store.jobs[id] = Job(
                {"topic": "topic", "from": str(publisher.id), "body": SECRET}, self.due_in(0)
            )
            self.expect("publish", id, store)

    @invariant()
    def jobs_are_as_in_the_model(self):
        rows = Row.objects.values_list("id", "primitive_id", "status", "attempts", "body")
        assert {id: tuple(rest) for id, *rest in rows} == {
            id: (store.primitive.id, job.status, job.attempts, job.body)
            for store in self.stores
            for id, job in store.jobs.items()
        }

    @precondition(lambda self: not self.store.paused)
    @invariant()
    def what_is_due_can_be_delivered(self):
        """Take it all, and undo that on both sides."""
        before = copy.deepcopy((self.store.jobs, self.store.delivered, self.changes))
        sql("SAVEPOINT probe")
        self.claim("take", 1000, lambda: self.store.queue.take(1000))
        sql("ROLLBACK TO probe; RELEASE probe")
        self.store.jobs, self.store.delivered, self.changes = before

    @rule()
    def count(self):
        live = sum(job.lease_until > self.hour for job in self.store.having("leased").values())
        due = sum(job.run_at[0] <= self.hour for job in self.store.having(*UNFINISHED).values())
        assert self.store.queue.count() == (due - live, live)

    @invariant()
    def each_change_has_its_audit_entry_and_no_entry_holds_a_secret(self):
        entries = sql(
            "SELECT id, primitive_id::text, action, job_ids, entry::text FROM plaxqueue_audit_entry AS entry "
            "WHERE id > %s ORDER BY id",
            self.audited_up_to,
        )
        audited = [
            (primitive, action, id) for _, primitive, action, ids, _ in entries for id in ids or [None]
        ]
        assert sorted(audited, key=str) == sorted(self.changes, key=str)
        secrets = [SECRET, *(receipt.partition(".")[2] for *_, receipt in self.receipts)]
        assert not any(secret in text for *_, text in entries for secret in secrets)
        self.audited_up_to, self.changes = entries[-1][0] if entries else self.audited_up_to, []


def test_random_operations_match_the_model(db):
    run(
        Machine,
        settings=settings(max_examples=40, stateful_step_count=50, suppress_health_check=list(HealthCheck)),
    )
