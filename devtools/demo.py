"""Run the example site with a database, a worker and live traffic, until Ctrl-C."""

import argparse
import logging
import math
import os
import random
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import django
from django.contrib.auth import get_user_model
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.urls import reverse

import django_plaxqueue
from devtools.postgres import database_url
from devtools.programs import ROOT
from devtools.traffic import visits
from django_plaxqueue.errors import PlaxQueueError

# Runs a command, and sends it SIGTERM when its input closes. That happens however this process ends.
UNTIL_INPUT_CLOSES = 'exec 3<&0; (read -r _ <&3; kill $$) & exec "$@"'
STEPS_AFTER_AN_ERROR = 40


@contextmanager
def web_server(port: int) -> Iterator[str]:
    logging.getLogger("django.server").setLevel(logging.ERROR)
    logging.getLogger("django.request").addHandler(logging.StreamHandler())
    logging.getLogger("django.request").setLevel(logging.ERROR)
    try:
        server = ThreadedWSGIServer(("127.0.0.1", port), WSGIRequestHandler)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {port}: {error}")
    with server:
        server.set_app(StaticFilesHandler(WSGIHandler()))
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def worker() -> Iterator[subprocess.Popen[bytes]]:
    """The shop's failures are meant to be read in the admin, so the log is shown only if the worker fails."""
    command = ["sh", "-c", UNTIL_INPUT_CLOSES, "sh", sys.executable, "manage.py", "runqueueworker"]
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        ) as process:
            yield process
        if process.returncode not in (0, -signal.SIGTERM):  # The latter if it was stopped while starting.
            log.seek(0)
            sys.exit(f"{log.read()[-5000:]}\nThe worker failed, with status {process.returncode}.")


@contextmanager
def login() -> Iterator[tuple[str, str]]:
    """An account for this run alone, since DATABASE_URL may name a database that lasts."""
    name, password = f"demo-{secrets.token_hex(2)}", secrets.token_urlsafe(12)
    user = get_user_model().objects.create_superuser(name, password=password)
    try:
        yield name, password
    finally:
        user.delete()


def job_counts() -> Counter[str]:
    counts: Counter[str] = Counter()
    for queue in django_plaxqueue.get_primitive("default").queues():
        counts.update(
            sent=queue.ready + queue.leased + queue.done + queue.dead, done=queue.done, dead=queue.dead
        )
    return counts


def traffic(site: str) -> Iterator[None]:
    """Customers who come back after an error. Anything in the admin, such as a pause, may break the shop."""
    while True:
        try:
            yield from visits(site)
        except (OSError, LookupError, PlaxQueueError) as error:
            print(f"The shop failed a customer, who tries again in a moment: {error!r}", flush=True)
            for _ in range(STEPS_AFTER_AN_ERROR):
                yield


def run(duration: float, port: int, stop: threading.Event) -> None:
    with web_server(port) as site, login() as (name, password), worker() as process:
        print(f"Admin     {site}{reverse('admin:django_plaxqueue_overview_changelist')}")
        print(
            f"Username  {name}\nPassword  {password}\nShop      {site}/\nCtrl-C stops everything.", flush=True
        )
        end = time.monotonic() + duration
        for _ in traffic(site):
            # Busy and quiet spells give the charts a shape.
            rate = 20 + 12 * math.sin(time.monotonic() / 15)
            time.sleep(random.expovariate(rate))
            if stop.is_set() or time.monotonic() > end or process.poll() is not None:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=math.inf, help="stop after this many seconds")
    parser.add_argument("--port", type=int, default=0, help="the site's port (default: any free one)")
    options = parser.parse_args()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())

    with database_url() as url:
        os.environ.update(
            DATABASE_URL=url,
            DJANGO_SETTINGS_MODULE="example_project.settings",
            DEBUG="false",
            SECRET_KEY=secrets.token_urlsafe(),
        )
        django.setup()
        call_command("migrate", verbosity=0)
        before = job_counts()
        run(options.duration, options.port, stop)
        counts = job_counts() - before
    print(f"Jobs: {counts['sent']} sent, {counts['done']} done, {counts['dead']} dead")
    if not counts["done"] and not stop.is_set():
        sys.exit("The worker finished no job.")


if __name__ == "__main__":
    main()
