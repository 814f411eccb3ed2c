"""Poolers, failovers and new passwords."""

import asyncio
import os

import pytest
from django.db import connection

from django_plaxqueue.store.db import threads
from tests.client.helpers import sql
from tests.packages.conftest import run_site
from tests.packages.pgbouncer import pgbouncer
from tests.waiting import wait_until


def test_behind_pgbouncer_nothing_listens_or_is_prepared(database):
    with pgbouncer(database) as url:
        run_site("pooled", url=url)


@pytest.mark.parametrize("where", ["backend", "settings"])
def test_the_listener_warns_of_a_lasting_failure_and_takes_up_a_new_password(database, where):
    engine = {"default": {"ENGINE": "tests.packages.sites.rotating"}}
    run_site("new_password", where, url=database, DATABASES=engine)


def backend_pid():
    return sql("SELECT pg_backend_pid()")[0][0]


@pytest.mark.parametrize("options", [{}, {"pool": {"min_size": 1, "max_size": 1}}], ids=str)
def test_a_shared_thread_recovers_from_a_server_that_only_reads(live, reconnect, monkeypatch, options):
    def demote():
        sql("SET default_transaction_read_only = on")
        live.send("refused")

    reconnect(**options)
    monkeypatch.setattr(threads, "_threads", {})  # Others may hold connections with the earlier options.
    with pytest.raises(Exception, match="read-only"):
        asyncio.run(threads.on_shared_thread(demote))
    for n in range(2 * threads.SHARED_THREADS):
        asyncio.run(threads.on_shared_thread(lambda n=n: live.send(n)))


@pytest.mark.slow
def test_shared_threads_close_their_connections_when_idle(transactional_db):
    pid = asyncio.run(threads.on_shared_thread(backend_pid))
    wait_until(lambda: not sql("SELECT pid FROM pg_stat_activity WHERE pid = %s", pid))
    assert asyncio.run(threads.on_shared_thread(backend_pid)) != pid


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_shared_threads_of_its_own(transactional_db):
    parents = asyncio.run(threads.on_shared_thread(backend_pid))
    connection.close()
    if not (child := os.fork()):
        try:
            own = asyncio.run(asyncio.wait_for(threads.on_shared_thread(backend_pid), 30))
            os._exit(int(own == parents))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
