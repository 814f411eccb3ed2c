"""Our admin and our HTTP API."""

import contextlib
import json
import resource
import socket
import time
from functools import partial
from http.client import HTTPConnection

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

from benchmarks import ledger
from benchmarks.database import sql
from benchmarks.driver import WEB
from benchmarks.measure import RUNS, milliseconds, per_second, scaled, system
from benchmarks.processes import Processes, wait_for
from devtools.postgres import free_port
from django_plaxqueue import Message, get_queue
from django_plaxqueue.client.tokens import SCOPES, create_token
from django_plaxqueue.store.queries.rollups import roll_up

QUEUES, ADMIN = "/primitives/default/queues", "/admin/django_plaxqueue/"
SERVERS = {
    "uvicorn": "--factory django.core.asgi:get_asgi_application --port={port} "
    "--no-access-log --timeout-keep-alive=600",
    "gunicorn": "django.core.wsgi:get_wsgi_application() --bind=127.0.0.1:{port} "
    "--threads=2 --keep-alive=600 --log-level=warning",
}
PAGES = {
    "overview": "overview/",
    "queue": "overview/queue/?queue={queue}",
    "queue over a week": "overview/queue/?queue={queue}&span=week",
    "jobs": "job/",
    **{
        f"{status} jobs": f"job/?status={status}" for status in ("ready", "delayed", "leased", "done", "dead")
    },
    "jobs of a queue": "job/?queue={queue}",
    "search by id": "job/?q={id}",
    "search by key": "job/?q=nothing-has-this",
    "job": "job/{id}/",
    "dead letters": "deadletter/",
    "archive": "archivedjob/",
    "workers": "worker/",
    "audit log": "auditentry/",
    "audit log of a job": "auditentry/?job={id}",
    "primitives": "primitive/",
    "snapshots": "snapshot/",
    "subscriptions": "subscription/",
    "schedules": "schedule/",
    "tokens": "token/",
}


def fill(count, queue):
    """Start again with `count` jobs, 10% dead, 10% ready and 10% delayed, and their audit entries."""
    system.clear()
    tenth = count // 10
    system.insert_finished(count - 3 * tenth, "done", queue=queue)
    system.insert_finished(tenth, "dead", queue=queue)
    system.insert(tenth, queue=queue)
    system.insert(tenth, queue=queue, run_at="now() + interval '1 day'")
    sql("""
        INSERT INTO plaxqueue_audit_entry (at, actor, action, primitive_id, queue, job_ids)
        SELECT created_at, 'code', 'send', primitive_id, queue, ARRAY[id]
        FROM plaxqueue_job WHERE id % 10 = 0""")
    system.tidy()


def add_history(spans, task="NULL"):
    """Roll up attempts, 20 minutes apart, in each queue that has dead jobs. `task` is SQL of their `id`."""
    sql(f"""
        INSERT INTO plaxqueue_sample (primitive_id, queue, task, at, outcome, count, waits, runs)
        SELECT *, now() - generate_series(0, {spans - 1}) * interval '20 min',
            'done', 2, '{{0.01,0.2}}', '{{0.003,0.05}}'
        FROM (SELECT DISTINCT primitive_id, queue, {task} FROM plaxqueue_job WHERE status = 'dead') AS each
    """)
    while sql("SELECT true FROM plaxqueue_sample LIMIT 1"):
        roll_up("default")


def operator():
    client = Client()
    client.force_login(User.objects.get_or_create(username="bench", is_staff=True, is_superuser=True)[0])
    return client


def page_times(queue, pages=PAGES):
    client, job_id = operator(), sql("SELECT min(id) FROM plaxqueue_job")

    def get(path):
        response = client.get(path, follow=True)
        if response.status_code != 200 or "login" in response.request["PATH_INFO"]:
            raise RuntimeError(f"{path} answered {response.status_code} at {response.request['PATH_INFO']}.")

    for name, path in pages.items():
        path = ADMIN + path.format(queue=queue, id=job_id)
        yield name, milliseconds(get, lambda path=path: [path], times=7)


def admin(workers):
    workers.close()
    for size, count in (("5,000", 5000), ("5M", scaled(5_000_000))):
        fill(count, "'queue-' || n % 100")
        add_history(72)
        for name, taken in page_times("queue-0"):
            yield f"{name}, {size} jobs", taken, "ms"


class Api:
    """A client on `http.client`: a heavier one would cost more than the server does."""

    def __init__(self, port, secret):
        self.port, self.secret = port, secret
        self.connection = HTTPConnection("127.0.0.1", port)

    def ask(self, method, path, **body):
        headers = {"Authorization": f"Bearer {self.secret}", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if method in ("POST", "PATCH") else None
        self.connection.request(method, f"/queues{path}", data, headers)

    def answer(self):
        response = self.connection.getresponse()
        text = response.read()
        if response.status != 200:
            raise RuntimeError(f"The API answered {response.status}: {text[:200]}")
        return json.loads(text) if "json" in response.headers["Content-Type"] else text

    def __call__(self, method, path, **body):
        self.ask(method, path, **body)
        return self.answer()


@contextlib.contextmanager
def served(name="uvicorn"):
    """Run one server process, and yield a client that may do anything."""
    port = free_port()
    with Processes([["-m", name, *SERVERS[name].format(port=port).split()]], **WEB) as server:

        def listening():
            server.check()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listening, name, interval=0.05)
        yield Api(port, create_token(scopes=SCOPES, topics=["news"])[1])


def http(workers):
    workers.close()
    queue, bodies = get_queue("web"), ledger.bodies(10)

    def check(jobs, refused):
        if len(jobs) != 10 or refused:
            raise RuntimeError(f"Of 10 jobs, {len(jobs)} were received and {len(refused)} acks refused.")

    def in_python():
        queue.send_batch(Message(body) for body in bodies)
        jobs = queue.receive(max=10)
        check(jobs, queue.ack_batch(job.receipt for job in jobs))

    def over_http(api):
        api("POST", f"{QUEUES}/web/send-batch", messages=[{"body": body} for body in bodies])
        jobs = api("POST", f"{QUEUES}/web/receive", max=10)["data"]
        check(
            jobs, api("POST", f"{QUEUES}/web/ack-batch", receipts=[job["receipt"] for job in jobs])["refused"]
        )

    def at_the_limit(api):
        """The Python client's work, and three requests to a Django view that does nothing."""
        in_python()
        for _ in range(3):
            api("POST", "/nothing")

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with served() as asgi, served("gunicorn") as wsgi:
        for _ in range(RUNS):
            yield "Python client", per_second(in_python, 10), "jobs/s"
            for name, api in (("uvicorn", asgi), ("gunicorn", wsgi)):
                yield f"HTTP, {name}", per_second(partial(over_http, api), 10), "jobs/s"
                yield f"the limit, {name}", per_second(partial(at_the_limit, api), 10), "jobs/s"
    with served() as api:
        yield from _long_polls(api, queue)


def _long_polls(api, queue):
    # All but this process's two connections are the server's.
    theirs = """
        SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'client backend' AND pid NOT IN (pg_backend_pid(), %s)"""
    waiters = [Api(api.port, api.secret) for _ in range(scaled(1000))]
    for waiter in waiters:
        waiter.ask("POST", f"{QUEUES}/web/receive", wait="20s")
    peak, deadline = 0, time.monotonic() + 4
    while time.monotonic() < deadline:
        peak = max(peak, sql(theirs, [connection.connection.info.backend_pid]))
        time.sleep(0.02)
    yield "1,000 long-polls", peak, "connections"
    start = time.monotonic()
    queue.send_batch(Message(body) for body in ledger.bodies(len(waiters)))
    if (got := sum(len(waiter.answer()["data"]) for waiter in waiters)) != len(waiters):
        raise RuntimeError(f"{got} of {len(waiters)} long-polls got a job.")
    yield "1,000 long-polls, all answered in", time.monotonic() - start, "s"


def scrape(workers):
    """Each queue has ten jobs, of several statuses, and a task with recent attempts. No worker serves it."""
    workers.close()
    queues = scaled(10_000)
    fill(10 * queues, f"'queue-' || n % {queues}")
    add_history(1, task="'shop.tasks.bill'")
    system.tidy()
    with served() as api:
        yield "size", len(api("GET", "/metrics")) / 1e6, "MB"
        for _ in range(RUNS):
            yield "10,000 queues", milliseconds(lambda: api("GET", "/metrics")), "ms"
