"""Settings, checks, migrations, and the ways in which a site may set up its database and its tests."""

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase

from django_plaxqueue import Message, get_queue
from django_plaxqueue.store.db.session import PREPARE_AFTER
from tests.client.helpers import bodies, leased, sql


def problems():
    return checks.run_checks(tags=["plaxqueue"])


def test_good_settings_pass_the_checks(settings):
    assert problems() == []
    settings.PLAXQUEUE = {
        "MAX_BODY_BYTES": 1_000_000,
        "MAX_RECEIVE": 1000,
        "NOTIFY": False,
        "PREPARE": False,
        "CANCEL_GRACE": "5s",
        "RETENTION": {"done": "7d", "dead": None, "archive": "30d", "audit": "90d"},
        "QUEUES": {"emails": {"rate": "100/1m", "max_in_flight": 20}},
        "MIDDLEWARE": ["builtins.object"],
        "IMPORTS": ["json"],
        "REDACT": "builtins.repr",
    }
    assert problems() == []


def test_check_reports_a_setting_that_is_no_dict(settings):
    settings.PLAXQUEUE = ["NOTIFY"]
    assert [each.id for each in problems()] == ["plaxqueue.E001"]


def test_check_reports_every_unknown_key_with_a_hint(settings):
    settings.PLAXQUEUE = {"notify": False, "MAX_RECIEVE": 5, 7: 1}
    assert [each.id for each in problems()] == ["plaxqueue.E002"] * 3
    assert [each.hint for each in problems()[:2]] == ["Did you mean NOTIFY?", "Did you mean MAX_RECEIVE?"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("MAX_BODY_BYTES", "64KB", "whole number"),
        ("MAX_RECEIVE", 1001, "to 1000"),
        ("NOTIFY", "false", "True or False"),
        ("CANCEL_GRACE", 10, "needs a unit"),
        ("RETENTION", "7d", "dict"),
        ("RETENTION", {"done": 7}, "needs a unit"),
        ("RETENTION", {"ready": "7d"}, "'ready' is not one of"),
        ("QUEUES", {"a b": {}}, "queue name"),
        ("QUEUES", {"emails": {"rate": 100}}, "100/1m"),
        ("QUEUES", {"emails": {"limit": 1}}, "max_in_flight"),
        ("MIDDLEWARE", "json.JSONDecoder", "list"),
        ("MIDDLEWARE", ["no.such.Class"], "No module"),
        ("MIDDLEWARE", [".Relative"], "dotted path"),
        ("MIDDLEWARE", ["json.loads"], "no arguments"),
        ("REDACT", "math.pi", "function"),
    ],
)
def test_check_reports_a_bad_value(settings, key, value, cause):
    settings.PLAXQUEUE = {key: value}
    [problem] = problems()
    assert (problem.id, key in problem.msg, cause in problem.msg) == ("plaxqueue.E003", True, True)
    with pytest.raises(ImproperlyConfigured, match=key):
        get_queue("emails").send(1)


def test_get_queue_works_before_the_app_registry_is_ready(live, script):
    registry_was_ready, job_id = script("send_from_early_import")
    assert (registry_was_ready, live.get(job_id).body) == (False, "early")


def test_on_sqlite_migrations_pass_a_check_warns_and_queues_name_the_cause(script):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    ids, errors = script("on_sqlite", DATABASES={"default": sqlite})
    assert ids == ["plaxqueue.W001"]
    assert ["need PostgreSQL" in error and "SQLite" in error for error in errors] == [True] * 5


def test_migrating_to_zero_leaves_nothing_and_back_again_works(queue):
    def ours():
        return sql("""
            SELECT relname::text FROM pg_class WHERE relname LIKE '%plaxqueue%'
            UNION SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
            UNION SELECT extname FROM pg_extension WHERE extname <> 'plpgsql' ORDER BY 1""")

    before = ours()
    assert before
    assert all("plaxqueue" in name for (name,) in before)
    call_command("migrate", "django_plaxqueue", "zero", verbosity=0)
    assert ours() == []
    call_command("migrate", "django_plaxqueue", verbosity=0)
    assert (ours(), leased(queue).attempts) == (before, 1)


def exercise(queue):
    """One of each kind of statement."""
    queue.configure(rate="1000/1s")
    queue.send({"a": "100%"}, meta={"b": 1})
    queue.send_batch(Message(n, dedupe_key=n % 4, concurrency_key=n, delay=0) for n in range(5))
    acked, retried, dead, archived = queue.receive(4)
    acked.heartbeat()
    acked.ack("50%")
    retried.retry(delay=0, error="25%")
    dead.dead_letter("%s")
    archived.archive()
    assert queue.select("dead", task="%s").requeue() == 0
    queue.requeue(dead.id)
    assert bodies(queue.jobs("ready", after=queue.jobs("ready", limit=1).next).data) == [0, 1]
    assert (queue.count(), queue.process(bodies), bodies(queue.take(9))) == ((3, 0), [3], [0, 1])
    assert queue.purge("done") == 4


class InATestCase(TestCase):
    def test_everything_works_inside_the_tests_transaction(self):
        exercise(get_queue("emails"))


class InATransactionTestCase(TransactionTestCase):
    def test_default_primitive_needs_no_set_up_after_a_flush(self):
        queue = get_queue("emails")
        exercise(queue)
        call_command("flush", interactive=False, verbosity=0)
        exercise(queue)


@pytest.mark.parametrize(
    "options",
    [
        {"pool": True},
        {"server_side_binding": True},
        {"server_side_binding": True, "prepare_threshold": 0},
        {"isolation_level": 4},
    ],
    ids=str,
)
def test_database_options(live, reconnect, options):
    reconnect(**options)
    for _ in range(3):
        exercise(live)
        connection.close()


def test_manual_transaction_management(live, deaths):
    job = leased(live)
    transaction.set_autocommit(False)
    try:
        live.send("undone")
        transaction.rollback()
        live.send_batch([Message("kept", dedupe_key="k"), Message("twin", dedupe_key="k")])
        job.dead_letter("no")
        with pytest.raises(RuntimeError, match="non_atomic_requests"):
            live.receive()
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert (bodies(live.receive(10)), len(deaths)) == (["kept"], 1)


def test_a_change_of_client_encoding_spoils_no_body(queue):
    queue.send("é")
    sql("SET LOCAL client_encoding = latin1")
    queue.send("é")
    assert sql("SELECT DISTINCT length(body::text) FROM plaxqueue_job") == [(3,)]


def prepared_runs():
    """How often this session has run a prepared statement of the package."""
    runs = (
        "SELECT sum(generic_plans + custom_plans) FROM pg_prepared_statements WHERE statement ~ 'plaxqueue'"
    )
    return sql(runs)[0][0] or 0


@pytest.mark.parametrize(
    ("setting", "options", "prepared"),
    [
        (True, {}, True),
        (True, {"pool": True}, True),
        (False, {}, False),
        (True, {"prepare_threshold": None}, False),
    ],
)
def test_statements_are_prepared_on_a_direct_connection_unless_the_site_says_no(
    live, reconnect, settings, setting, options, prepared
):
    settings.PLAXQUEUE = {"PREPARE": setting}
    reconnect(**options)
    for n in range(PREPARE_AFTER + 20):
        live.send(n)
    assert prepared_runs() >= 10 if prepared else prepared_runs() == 0


def test_sites_own_queries_are_never_prepared(live, reconnect):
    reconnect()
    for n in range(PREPARE_AFTER + 20):
        live.send(n)
        sql("SELECT %s AS sites_own", 1)
    assert sql("SELECT name FROM pg_prepared_statements WHERE statement ~ 'sites_own'") == []


def test_prepared_statements_right_after_rollbacks(live, reconnect):
    def send(body):
        for _ in range(PREPARE_AFTER):
            live.send(body)

    reconnect()
    for _ in range(3):
        with transaction.atomic():
            send("undone")
            transaction.set_rollback(True)
        with transaction.atomic():
            with pytest.raises(Exception, match="by zero"), transaction.atomic():  # noqa: PT012
                send("undone")
                sql("SELECT 1 / 0")
            send("kept")
        assert prepared_runs() > 0
        assert bodies(live.take(100)) == ["kept"] * PREPARE_AFTER
