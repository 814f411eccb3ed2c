"""Real servers on loopback, against the test databases."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
import pytest
from django.conf import settings
from django.db import connection

from devtools.postgres import free_port
from devtools.programs import ROOT
from django_plaxqueue.client.tokens import SCOPES, create_token
from tests.conftest import url_of
from tests.waiting import wait_until

COMMANDS = {
    "uvicorn": "uvicorn --factory django.core.asgi:get_asgi_application --lifespan off "
    "--no-access-log --port {}",
    "gunicorn": "gunicorn django.core.wsgi:get_wsgi_application() --threads 4 "
    "--no-control-socket -b 127.0.0.1:{}",
}
EMAILS = "primitives/default/queues/emails"

on_both = pytest.mark.parametrize("server", COMMANDS, indirect=True)


def environment(name, **overrides):
    """For a process whose connections `backends(name)` finds."""
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "DATABASE_URL": url_of("default"),
        "OTHER_DATABASE_URL": url_of("other"),
        "PYTHONPATH": str(ROOT),
        "PGAPPNAME": name,
        "TEST_SETTINGS": json.dumps(overrides),
    }


def backends(name):
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT pid FROM pg_stat_activity WHERE application_name = %s AND datname = current_database()",
            [name],
        )
        return {pid for (pid,) in cursor.fetchall()}


@dataclass
class Server:
    port: int
    pid: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/queues/"

    def backends(self):
        return backends(f"server-{self.port}")

    def listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def client(self, **options):
        """A client with a new token, which by default has every scope."""
        token, secret = create_token(**{"scopes": SCOPES, **options})
        headers = {"Authorization": f"Bearer {secret}"}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False)
        client.token, client.secret = token, secret
        return client


@contextmanager
def serving(kind, *middleware, **database):
    """ATOMIC_REQUESTS is on, as it is the harder case."""
    port = free_port()
    # A thousand long-polls are as many open files, here and in the server.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    env = environment(
        f"server-{port}",
        ROOT_URLCONF="tests.remote.site",
        DATABASES={alias: {"ATOMIC_REQUESTS": True, **database} for alias in settings.DATABASES},
        MIDDLEWARE=[
            *settings.MIDDLEWARE,
            "django.contrib.auth.middleware.LoginRequiredMiddleware",
            "tests.remote.site.Querying",
            *middleware,
        ],
        LOGGING={
            "version": 1,
            "disable_existing_loggers": False,
            "handlers": {"stderr": {"class": "logging.StreamHandler", "level": "ERROR"}},
            "root": {"handlers": ["stderr"]},
        },
    )
    with subprocess.Popen([sys.executable, "-m", *COMMANDS[kind].format(port).split()], env=env) as process:
        try:
            server = Server(port, process.pid)
            wait_until(lambda: server.listening() or process.poll() is not None)
            yield server
        finally:
            # uvicorn lets waits run out on a first SIGINT, and gunicorn's worker would outlive a SIGKILL.
            process.send_signal(signal.SIGKILL if kind == "uvicorn" else signal.SIGINT)


def ok(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    """The status and the code of an answer in the shape of an error."""
    assert list(response.json()) == ["code", "message"], response.text
    return response.status_code, response.json()["code"]


#: As text, since == does not see key order or 1.0 for 1.
BODIES = [
    '{"z":1,"a":{"y":1.0,"b":[]}}',
    "1" + "0" * 400,
    "[-9007199254740993,1e+22,-0.0,5e-324]",
    '{"\\u0000":"a\\u0000é😀\\n"}',
    "null",
    '"[1]"',
    '"null"',
    '"2027-01-01T00:00:00Z"',
    "[" * 100 + "]" * 100,
]


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
