"""Packages that wrap or watch the site's connection."""

import gc
import json
import weakref
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime

import psycopg
import pytest
from django.db import IntegrityError, InternalError, connection, connections, transaction
from django.db.backends.postgresql.base import DatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.test.utils import CaptureQueriesContext

from django_plaxqueue.store.db import connections as lasting
from django_plaxqueue.store.db import session as sessions
from django_plaxqueue.store.db.database import execute, in_test, in_transaction
from tests.client.helpers import sql
from tests.client.test_setup import exercise, prepared_runs


def prefixing(execute, text, params, many, context):
    """What pghistory and pgtrigger do: add a statement and a positional parameter."""
    result = execute(
        f"SELECT set_config('site.mark', %s, true); {text}", ["x", *(params or ())], many, context
    )
    while context["cursor"].nextset():
        pass
    return result


def commenting(execute, text, *rest):
    return execute(f"/* 100%% the site's */ {text} -- trailing" if rest[0] is not None else text, *rest)


WATCHERS = {
    "nothing": nullcontext,
    "a prefix": lambda: connection.execute_wrapper(prefixing),
    "a comment": lambda: connection.execute_wrapper(commenting),
    "the query log": lambda: CaptureQueriesContext(connection),
}
watched = pytest.mark.parametrize("watcher", WATCHERS.values(), ids=WATCHERS)


@watched
@pytest.mark.parametrize("isolation", ["read\\ committed", "serializable"])
def test_every_kind_of_statement_works(live, reconnect, watcher, isolation):
    reconnect(options=f"-c default_transaction_isolation={isolation}")
    with watcher():
        exercise(live)


def test_a_wrapper_works_with_server_side_binding(live, reconnect):
    reconnect(server_side_binding=True)
    with WATCHERS["a comment"]():
        exercise(live)


@watched
@pytest.mark.parametrize("use_tz", [True, False])
def test_values_come_back_the_same(transactional_db, settings, watcher, use_tz):
    settings.USE_TZ = use_tz
    at, text = datetime(2030, 1, 1, tzinfo=UTC), '{"b": "100%s\'", "a": 1e22}'
    select = "SELECT %(text)s::json, '[1]'::jsonb, %(at)s::timestamptz, %(n)s::int[], '5%%', %(text)s::text"
    with watcher():
        rows = execute("default", select, {"text": text, "at": at, "n": [-1, None], "unused": object()})
        assert execute("default", "SELECT '5%%'") == [("5%",)]
    assert rows == [(text, [1], at, [-1, None], "5%", text)]


@watched
@pytest.mark.parametrize("in_atomic", [True, False])
def test_errors_are_djangos(transactional_db, watcher, in_atomic):
    with watcher(), pytest.raises(IntegrityError), transaction.atomic() if in_atomic else nullcontext():
        execute("default", "INSERT INTO auth_group (name) VALUES (NULL)")


def test_a_transaction_that_must_roll_back_takes_no_send(queue):
    queue.send(1)
    transaction.set_rollback(True)
    with pytest.raises(transaction.TransactionManagementError):
        queue.send(2)


def test_the_query_log_sees_a_send(queue, django_assert_num_queries):
    queue.send("first")
    with django_assert_num_queries(1) as log:
        queue.send("second")
    assert "INSERT INTO plaxqueue_job" in log[0]["sql"]


@contextmanager
def using_connection(replacement):
    before, connections["default"] = connections["default"], replacement
    try:
        yield
    finally:
        replacement.close()
        connections["default"] = before


@pytest.mark.parametrize("in_atomic", [True, False])
def test_a_backend_that_wraps_its_cursors_sees_every_send(live, in_atomic):
    seen = []

    class Recording(CursorWrapper):
        def execute(self, text, params=None):
            seen.append(text)
            return super().execute(text, params)

    class Backend(DatabaseWrapper):
        def make_cursor(self, cursor):
            return Recording(cursor, self)

    with (
        using_connection(Backend(connection.settings_dict)),
        transaction.atomic() if in_atomic else nullcontext(),
    ):
        for n in range(3):
            live.send(n)
    assert sum("INSERT INTO plaxqueue_job" in text for text in seen) == 3


def test_a_dedicated_connection_is_neither_wrapped_nor_logged(live, settings):
    settings.DEBUG = True
    with using_connection(own := lasting.dedicated("default")):
        lasting.reconnect(own)
        with own.execute_wrapper(lambda *args: pytest.fail("It was wrapped.")):
            for n in range(3):
                live.send(n)
        assert [query for query in own.queries if "plaxqueue" in query["sql"]] == []
        assert prepared_runs() >= 3


@pytest.mark.parametrize("reset", ["DISCARD ALL", "DEALLOCATE ALL"])
def test_the_site_resets_its_connection(live, reset):
    for _ in range(4):
        with transaction.atomic():
            for n in range(sessions.PREPARE_AFTER + 5):
                live.send(n)
        assert prepared_runs() > 0
        sql(reset)


def test_a_pool_that_resets_its_connections(live, reconnect):
    reconnect(pool={"min_size": 1, "max_size": 1, "reset": lambda raw: raw.execute("DISCARD ALL")})
    for _ in range(6):
        with transaction.atomic():
            send_several(live)
        connection.close()
    assert live.count().visible == 6 * sessions.PREPARE_AFTER


def send_several(queue):
    for n in range(sessions.PREPARE_AFTER):
        queue.send(n)


def test_the_driver_is_left_as_the_site_set_it_up(live, reconnect):
    reconnect()
    send_several(live)
    send_several(live)
    with pytest.raises(InternalError), transaction.atomic():  # noqa: PT012
        sql("SET TRANSACTION READ ONLY")
        live.send(1)
    raw = connection.connection
    assert (raw.prepare_threshold, raw.prepared_max) == (None, 100)
    assert psycopg.Cursor(raw).execute("SELECT %s::json", [json.dumps([1])]).fetchone() == ([1],)


def test_a_connection_keeps_few_cursors(db):
    for n in range(2 * sessions.KEPT):
        execute("default", f"SELECT {n}")
    assert len(sessions.of(connection.connection).cursors) == sessions.KEPT


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_connection_that_is_dropped_unclosed_is_freed(live):
    before, connections["default"] = connections["default"], connection.copy()
    live.send(1)
    raw = weakref.ref(connection.connection)
    connections["default"] = before
    gc.collect()
    assert raw() is None


def test_a_testcases_transaction_is_told_from_the_callers(db):
    """Django has no documented way to tell. This fails if it changes the private one."""
    assert (in_test("default"), in_transaction("default")) == (True, False)
    with transaction.atomic():
        assert (in_test("default"), in_transaction("default")) == (True, True)


def test_outside_a_testcase_every_transaction_is_the_callers(transactional_db):
    assert (in_test("default"), in_transaction("default")) == (False, False)
    with transaction.atomic():
        assert (in_test("default"), in_transaction("default")) == (False, True)
