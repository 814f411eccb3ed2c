"""Our kinds of no-op job that have an option. Those with a queue of their own need ODD_JOBS."""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.systems import HIGH_RATE, IN_FLIGHT, MANY_KEYS, ONE_KEY, RATE, TIMEOUT
from django_plaxqueue import Message, get_queue


@dataclass
class Shape:
    #: From a job's number to the options of its send.
    options: Callable = lambda n: {}
    #: What configure() is given.
    limits: dict = field(default_factory=dict)
    queue: str = "sync"

    def send(self, bodies):
        queue = get_queue(self.queue)
        if self.limits:
            queue.configure(**self.limits)
        queue.send_batch(Message(body, **self.options(body["n"])) for body in bodies)


SHAPES = {
    "plain": Shape(),
    IN_FLIGHT: Shape(limits={"max_in_flight": 20}),
    RATE: Shape(limits={"rate": f"{HIGH_RATE}/1s"}),
    TIMEOUT: Shape(queue="sync-timeout"),
    ONE_KEY: Shape(lambda n: {"concurrency_key": "one"}),
    MANY_KEYS: Shape(lambda n: {"concurrency_key": n % 100}),
    "1,000 keys": Shape(lambda n: {"concurrency_key": n % 1000}),
    "atomic": Shape(queue="atomic"),
    "max_attempts=1": Shape(lambda n: {"max_attempts": 1}),
    "jobs with expires": Shape(lambda n: {"expires": "1h"}),
    "100 tenants with keys": Shape(lambda n: {"tenant": n % 100, "concurrency_key": n % 1000}),
    "a tenant for each job": Shape(lambda n: {"tenant": n}),
}
TENANTS = {"1 tenant": 1, "100 tenants": 100, "10,000 tenants": 10_000}
for name, count in TENANTS.items():
    SHAPES[name] = Shape(lambda n, count=count: {"tenant": n % count})
    not_binding = {"tenant": "*", "max_in_flight": 10_000, "rate": "1000000/1s"}
    SHAPES[f"{name} with limits"] = Shape(SHAPES[name].options, not_binding)
