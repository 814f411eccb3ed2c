"""A process of the site that sends, receives and operates, round after round, until its gate "stop" opens."""

import os
import time
from contextlib import contextmanager
from itertools import count

from django.db import transaction

from django_plaxqueue import Message, __version__, create_primitive, enqueue_many, get_primitive, get_queue
from tests.upgrade.site import queues
from tests.upgrade.site.queues import journal

PAUSE = 0.015
SENDER = f"{__version__} {os.getpid()}"


class Traffic:
    """A job's body is its name. The journal gets each name, and how that job must end."""

    def __init__(self):
        self.numbers, self.endless = count(), None

    def run(self):
        steps = [getattr(self, name) for name in vars(Traffic) if name.startswith("step_")]
        while not journal.is_open("stop"):
            for step in steps:
                with self.timed(step.__name__.removeprefix("step_")):
                    step()
                time.sleep(PAUSE)
            journal.note("round")
        if self.endless:
            get_queue("endless").cancel(self.endless)

    @contextmanager
    def timed(self, step):
        start, error = time.monotonic(), None
        try:
            yield
        except Exception as raised:
            error = repr(raised)
        journal.note("step", step=step, seconds=time.monotonic() - start, error=error)

    def name(self, ends="done", runs=1, writes=0, name=None):
        name = name or f"{SENDER} #{next(self.numbers)}"
        journal.note("planned", name=name, ends=ends, runs=runs, writes=writes)
        return name

    def messages(self, how_many, **options):
        return [Message(self.name(), **options) for _ in range(how_many)]

    def step_plain(self):
        get_queue("plain").send(self.name(), priority=5, meta={"by": "sam"})
        get_queue("async").send(self.name(), delay="100ms")

    def step_batch(self):
        get_queue("batches").send_batch(self.messages(20))

    def step_transaction(self):
        """It holds its locks for a moment, on several tables, as a view would."""
        with transaction.atomic():
            get_queue("keyed").send(self.name(), concurrency_key="a")
            time.sleep(PAUSE)
            get_queue("archived").send(self.name("archived"))

    def step_rollback(self):
        with transaction.atomic():
            get_queue("plain").send(self.name(None, runs=0))
            transaction.set_rollback(True)

    def step_duplicates(self):
        name = self.name()
        for _ in range(2):
            get_queue("plain").send(name, idempotency_key=name)
        name = self.name()
        with transaction.atomic():
            for _ in range(2):
                get_queue("plain").send(name, dedupe_key=name)

    def step_shared_key(self):
        """Every sender, of either version, sends the same job within a second."""
        name = self.name(name=f"all #{int(time.monotonic())}")
        with transaction.atomic():
            get_queue("plain").send(name, idempotency_key=name)
            time.sleep(PAUSE)

    def step_keys(self):
        get_queue("keyed").send_batch(self.messages(3, concurrency_key=SENDER))

    def step_limits(self):
        get_queue("narrow").send_batch(self.messages(4))
        get_queue("metered").send_batch(self.messages(3))

    def step_atomic(self):
        get_queue("atomic").send(self.name(runs=2, writes=1))

    def step_failures(self):
        get_queue("failing").send(self.name(runs=2))
        get_queue("failing").send(self.name("dead"), max_attempts=1)
        get_queue("snoozing").send(self.name(runs=2))
        get_queue("timed").send(self.name("dead"), max_attempts=1)

    def step_tasks(self):
        queues.echo.enqueue(self.name()).refresh()
        enqueue_many(queues.echo, [[self.name()], [self.name()]])
        queues.write_once.enqueue(self.name(runs=2, writes=1))

    def step_topic(self):
        get_primitive().topics.publish("news", self.name())

    def step_cancel_waiting(self):
        plain = get_queue("plain")
        plain.cancel(plain.send(self.name("dead", runs=0), delay="1h").id)

    def step_cancel_running(self):
        queue = get_queue("endless")
        if self.endless and queue.get(self.endless).status == "leased":
            queue.cancel(self.endless)
            self.endless = None
        if not self.endless:
            self.endless = queue.send(self.name("dead", runs=None), concurrency_key=SENDER).id

    def step_requeue(self):
        plain = get_queue("plain")
        with transaction.atomic():
            id = plain.send(self.name()).id
            plain.cancel(id)
        plain.requeue(id)

    def step_hold(self):
        get_queue("async").hold("50ms")

    def step_receive(self):
        queue = get_queue("received")
        queue.send_batch(self.messages(2))
        for job in queue.receive(max=10):
            with queues.noted(job, job.body):
                job.heartbeat()
                job.ack()

    def step_take(self):
        queue = get_queue("taken")
        queue.send(self.name(writes=1))
        with transaction.atomic():
            for job in queue.take(max=10):
                with queues.noted(job, job.body):
                    queues.write(job.body)

    def step_primitive(self):
        """These calls lock the most tables at once."""
        primitive = create_primitive(f"scratch-{time.monotonic_ns()}", group="scratch")
        primitive.queue("scratch").send_batch([Message(1, concurrency_key="k")] * 2)
        primitive.snapshot("then")
        if (restored := primitive.restore("then")) != 2:
            raise AssertionError(f"{restored} of 2 jobs were restored.")
        primitive.delete()
