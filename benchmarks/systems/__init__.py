"""One adapter module for each system. A kind of job is "sync", "async", "orm" or one of FEATURES.

RATES                      rough jobs a second for each kind that it can run; sizes a measurement
WORKER                     its best settings for each kind, and for "idle" (latency and footprint)
commands(**settings)       the arguments to Python of each worker command to start
send(kind, bodies)         one send for each body
send_batch(kind, bodies)   one call for all of them, if it has such a call
atomic()                   a transaction that sends take part in, if they can
loading()                  in place of `atomic`, a block in which an untimed load goes faster
busy()                     whether any job is not settled yet
done()                     how many jobs it has recorded as successful, if it keeps them
start_five_steps(count)    start that many workflows, if it has them. WORKER then has settings for "workflows"
start_fan(count)           start one with that many children
clear()                    remove all jobs
install()                  create its tables, if `migrate` does not
"""

import importlib
import os

OURS = "plaxqueue"
TASKS_PEERS = ("dj-queue", "django-ox", "django-tasks-db")
DJANGO_PEERS = ("huey", *TASKS_PEERS, "procrastinate")
POSTGRES_PEERS = ("pgqueuer", *DJANGO_PEERS)
PEERS = (*POSTGRES_PEERS, "celery")
WORKFLOW_PEERS = ("celery", "absurd", "dbos")
EVERYONE = tuple(dict.fromkeys((OURS, *PEERS, *WORKFLOW_PEERS)))
POLLING_PEERS = ("django-ox", "django-tasks-db")

#: No-op jobs, each kind with one option that some peers have too.
FEATURES = IN_FLIGHT, RATE, ONE_KEY, MANY_KEYS, TIMEOUT = (
    "max_in_flight=20",
    "a rate that does not bind",
    "one concurrency key",
    "100 concurrency keys",
    "sync timeout",
)
#: Jobs a second that no system reaches.
HIGH_RATE = 100_000_000


def name():
    """The system that this process is set up for."""
    return os.environ["BENCH_SYSTEM"]


def current():
    return importlib.import_module(f"{__name__}.{name().replace('-', '_')}")


def manage(*arguments, **options):
    """The arguments to Python that run a management command."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    return ["-m", "django", *arguments, *flags]
