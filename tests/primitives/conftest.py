import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from django.db import connections, transaction

from django_plaxqueue import create_primitive


@pytest.fixture
def jobs(db):
    return create_primitive("jobs", group="agent-42")


@pytest.fixture
def in_thread(transactional_db):
    """Start a function on a connection of its own, and return its future."""

    def run(function, *args, **kwargs):
        try:
            return function(*args, **kwargs)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(12) as pool:
        yield lambda *args, **kwargs: pool.submit(run, *args, **kwargs)


@pytest.fixture
def left_open(in_thread):
    """Run a function in another transaction, which commits when the block ends."""

    @contextmanager
    def block(function):
        results, called, finish = [], threading.Event(), threading.Event()

        def hold():
            with transaction.atomic():
                try:
                    results.append(function())
                finally:
                    called.set()
                finish.wait(60)

        future = in_thread(hold)
        called.wait(60)
        try:
            yield results[0] if results else future.result()
        finally:
            finish.set()
            future.result()

    return block


@pytest.fixture
def observer(site_env):
    """A plain connection to the test database."""
    with psycopg.connect(site_env["DATABASE_URL"], autocommit=True) as connection:
        yield connection
