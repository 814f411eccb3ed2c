"""What is accepted, what it means, and that the rest is refused before any SQL."""

import enum
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group
from hypothesis import example, given
from hypothesis import strategies as st

from django_plaxqueue import Message, errors, get_queue
from django_plaxqueue.errors import BodyTooLarge, InvalidArgument
from django_plaxqueue.values import durations
from tests.client.helpers import leased, sql, statements

RECEIPT = f"1.{uuid4()}"
CYCLE = []
CYCLE.append(CYCLE)


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def assert_refused(call, error=InvalidArgument, match=None):
    with statements() as seen, pytest.raises(error, match=match) as caught:
        call()
    assert seen == []
    assert len(str(caught.value).encode()) < 400
    assert sql("SELECT 1") == [(1,)]


@pytest.mark.parametrize("name", ["", "a" * 81, "a b", "a.b", "é", "a\n", "a\0", "a'--", "٣", None, 7, b"a"])
def test_bad_queue_name(name):
    with pytest.raises(InvalidArgument, match="1 to 80"):
        get_queue(name)


def test_names_at_the_limit_and_in_either_case_are_distinct_queues(db):
    names = ["a" * 80, "-", "_", "0", "mail", "Mail"]
    for name in names:
        get_queue(name).send(name)
    assert [job.body for name in names for job in get_queue(name).receive(10)] == names


def test_enum_members_stand_for_their_values(db):
    Name = enum.Enum("Name", {"MAIL": "mail"}, type=str)
    Account = enum.IntEnum("Account", {"MAIN": 7})
    queue = get_queue(Name.MAIL)
    job = queue.get(queue.send(1, dedupe_key=Name.MAIL, concurrency_key=Account.MAIN).id)
    assert (f"{queue.name}", job.queue, job.dedupe_key, job.concurrency_key) == ("mail", "mail", "mail", "7")


BAD_BODIES = {
    "nan": (float("nan"), "NaN"),
    "infinity": ({"a": [float("-inf")]}, "infinity"),
    "surrogate": ("\ud800", "lone surrogate"),
    "surrogate in a key": ({"\udfff": 1}, "lone surrogate"),
    "model": ({"group": Group(pk=1)}, "pk.*codec"),
    "datetime": (datetime.now(UTC), "datetime.*codec"),
    "decimal": (Decimal(1), "Decimal"),
    "bytes": (b"x", "bytes"),
    "set": ({1}, "set"),
    "tuple as a key": ({(1, 2): 3}, "tuple"),
    "cycle": (CYCLE, "cycle"),
    "too many digits": (10**5000, "digits"),
    "deep": (nested(101), "100 levels"),
    "very deep": (nested(2000), "100 levels"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_bad_body(queue, name):
    body, message = BAD_BODIES[name]
    assert_refused(lambda: queue.send(body), match=message)
    assert_refused(lambda: queue.send(1, meta={"a": body}), match=f"meta.*{message}")
    assert_refused(lambda: queue.send_batch([Message(1), Message(body)]), match=f"Entry 1 .*{message}")
    assert_refused(lambda: queue.requeue(1, body=body), match=message)


@pytest.mark.parametrize("character", ["x", "é", '"'])
def test_body_limit_counts_bytes_of_compact_json(queue, character):
    body = character * (65_534 // (len(json.dumps(character, ensure_ascii=False).encode()) - 2))
    assert leased(queue, body).body == body
    assert_refused(lambda: queue.send(body + "x"), BodyTooLarge, "65537 bytes.*65536")
    assert_refused(lambda: queue.send_batch([Message(body + "x")]), BodyTooLarge, "Entry 0")


def test_body_limit_is_a_setting(queue, settings):
    settings.PLAXQUEUE = {"MAX_BODY_BYTES": 11}
    queue.send({"a": [1, 2]})
    assert_refused(lambda: queue.send({"a": [1, 23]}), BodyTooLarge)


def test_meta_is_small(queue):
    assert_refused(lambda: queue.send(1, meta={"a": "x" * 4096}), BodyTooLarge, "meta")


BAD_DURATIONS = [
    -1,
    "-1s",
    timedelta(-1),
    float("nan"),
    float("inf"),
    10**5000,
    "99999999d",
    True,
    [1],
    b"1s",
]
BAD_DURATIONS += [300, 0.5, 86_400_000]
BAD_DURATIONS += ["", " ", "5", "s", "5M", "1h30", "1y", "1,5h", "1e3s", "٣s", "1s\0", "1s" * 1000]
BAD_KEYS = ["", "k" * 201, "a\0", "\ud800", 1.5, True, b"k", ["k"], 10**200, 10**5000]
BAD_IDS = [None, -1, 2**63, 1.0, True, "abc", "1 OR 1=1", "", [10**5000]]
BAD_CURSORS = ["", "x", "1_2_3_4", "1' OR '1", 2**63, "9" * 5000, 10**5000]

BAD_ARGUMENTS = {
    "send delay": (lambda q, bad: q.send(1, delay=bad), BAD_DURATIONS),
    "send run_at": (
        lambda q, bad: q.send(1, run_at=bad),
        [
            "2030-01-01",
            5,
            datetime(2030, 1, 1),
            datetime(2030, 1, 1).date(),
            datetime.max.replace(tzinfo=UTC),
        ],
    ),
    "send priority": (lambda q, bad: q.send(1, priority=bad), [101, -101, 0.0, 1.5, "1", None, False]),
    "send max_attempts": (lambda q, bad: q.send(1, max_attempts=bad), [0, -1, 2**31, 10.0, "3", True]),
    "send idempotency_key": (lambda q, bad: q.send(1, idempotency_key=bad), BAD_KEYS),
    "send dedupe_key": (lambda q, bad: q.send(1, dedupe_key=bad), BAD_KEYS),
    "send concurrency_key": (lambda q, bad: q.send(1, concurrency_key=bad), BAD_KEYS),
    "send meta": (lambda q, bad: q.send(1, meta=bad), [[], "", 0, [("a", 1)]]),
    "send not both": (
        lambda q, bad: q.send(1, **bad),
        [{"delay": 0, "run_at": datetime.now(UTC)}, {"idempotency_key": "a", "dedupe_key": "b"}],
    ),
    "send_batch Message": (lambda q, bad: q.send_batch(bad), [None, Message(1), [{"a": 1}], "ab", {"a": 1}]),
    "receive max": (lambda q, bad: q.receive(max=bad), [0, 11, None, "1", 1.0]),
    "receive MAX_RECEIVE": (lambda q, bad: q.consume(max=bad), [11]),
    "receive lease": (lambda q, bad: q.receive(lease=bad), [*BAD_DURATIONS, None, 0, "0s"]),
    "receive wait": (lambda q, bad: q.receive(wait=bad), BAD_DURATIONS),
    "consume wait": (lambda q, bad: q.consume(wait=bad), BAD_DURATIONS),
    "aconsume lease": (lambda q, bad: q.aconsume(lease=bad), [60]),
    "consume stop": (lambda q, bad: q.consume(stop=bad), [True, lambda: True]),
    "take max": (lambda q, bad: q.take(max=bad), [0, None, 2**31]),
    "process function": (lambda q, bad: q.process(bad), [None, "len"]),
    "process retries": (lambda q, bad: q.process(len, retries=bad), [-1, None]),
    "process retry_on": (lambda q, bad: q.process(len, retry_on=bad), [OSError(), (OSError, int), "OSError"]),
    "ack receipt": (lambda q, bad: q.ack(bad), [None, 1, b"1.a"]),
    "ack_batch receipt": (lambda q, bad: q.ack_batch(bad), [RECEIPT, None, [RECEIPT, 1]]),
    "retry delay": (lambda q, bad: q.retry(RECEIPT, delay=bad), BAD_DURATIONS),
    "snooze delay": (lambda q, bad: q.snooze(RECEIPT, bad), [*BAD_DURATIONS, None]),
    "heartbeat extend": (lambda q, bad: q.heartbeat(RECEIPT, bad), [*BAD_DURATIONS, 0]),
    "progress numbers": (lambda q, bad: q.progress(RECEIPT, bad), [-1, "1", None, float("nan"), 10**5000]),
    "get job_id": (lambda q, bad: q.get(bad), BAD_IDS),
    "requeue job_id": (lambda q, bad: q.requeue(bad), BAD_IDS),
    "discard job_id": (lambda q, bad: q.discard(bad), BAD_IDS),
    "cancel job_id": (lambda q, bad: q.cancel(bad), BAD_IDS),
    "replay archived_id": (lambda q, bad: q.replay_archived(bad), BAD_IDS),
    "jobs status": (lambda q, bad: q.jobs(status=bad), ["", "failed", ["dead"]]),
    "jobs limit": (lambda q, bad: q.jobs(limit=bad), [0, 1001, None]),
    "jobs after": (lambda q, bad: q.jobs(after=bad), BAD_CURSORS),
    "dead after": (lambda q, bad: q.jobs("dead", after=bad), [*BAD_CURSORS, "1", f"{2**62}_1"]),
    "ready after": (lambda q, bad: q.jobs("ready", after=bad), [*BAD_CURSORS, "-40000_1_1"]),
    "archived after": (lambda q, bad: q.archived(after=bad), BAD_CURSORS),
    "purge status": (lambda q, bad: q.purge(bad), ["ready", "leased", None]),
    "purge older_than": (lambda q, bad: q.purge("done", older_than=bad), BAD_DURATIONS),
    "select id": (lambda q, bad: q.select("dead", ids=bad), ["123", b"1", 5, [None]]),
    "hold duration": (lambda q, bad: q.hold(bad), BAD_DURATIONS),
    "configure max_in_flight": (lambda q, bad: q.configure(max_in_flight=bad), [0, -1, "1", 1.5]),
    "configure rate": (
        lambda q, bad: q.configure(rate=bad),
        [100, "100", "0/1m", "1/0s", "1/60", "1/M", "/m"],
    ),
    "configure reset": (lambda q, bad: q.configure(reset=bad), ["no"]),
    "get_queue codec": (lambda q, bad: get_queue("a", codec=bad), [json, "json"]),
}


@pytest.mark.parametrize("case", BAD_ARGUMENTS)
def test_bad_argument_is_named_and_refused_before_any_sql(queue, case):
    call, values = BAD_ARGUMENTS[case]
    for bad in values:
        assert_refused(lambda bad=bad: call(queue, bad), match=case.partition(" ")[2])


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[("250ms", 0.25), ("30s", 30), ("5m", 300), ("1h", 3600), ("7d", 604_800), ("0s", 0)],
        *[("1h30m", 5400), ("1.5h", 5400), ("5 min", 300), (" 1 hour 30 Minutes ", 5400), ("2H", 7200)],
        *[(0, 0), (0.0, 0), (timedelta(days=1), 86_400)],
    ],
)
def test_duration(value, seconds):
    assert durations.seconds(value, "delay") == seconds


@pytest.mark.parametrize("number", [300, 1.5])
def test_a_bare_number_is_refused_with_both_spellings(queue, number):
    with pytest.raises(InvalidArgument, match=f"delay needs a unit.*'{number}s'.*'{number}ms'"):
        queue.send(1, delay=number)


def test_a_message_shows_an_ordinary_value_whole():
    with pytest.raises(InvalidArgument, match=r"not datetime.timedelta\(days=-1, seconds=86399\)"):
        durations.seconds(timedelta(seconds=-1), "delay")


UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@given(
    st.dictionaries(st.sampled_from(list(UNITS)), st.decimals(0, 9999, places=2), min_size=1), st.booleans()
)
def test_text_and_timedelta_agree(parts, spaced):
    gap = " " if spaced else ""
    text = gap.join(f"{number}{gap}{unit}" for unit, number in parts.items())
    length = timedelta(**{UNITS[unit]: float(number) for unit, number in parts.items()})
    for form in (text, length):
        assert durations.seconds(form, "delay") == pytest.approx(length.total_seconds(), abs=1e-5)


@given(st.text("0123456789. -smhdM", max_size=12) | st.text() | st.floats() | st.integers() | st.timedeltas())
def test_any_duration_is_in_range_or_refused(value):
    try:
        seconds = durations.seconds(value, "delay")
    except InvalidArgument as error:
        assert "delay" in str(error)  # noqa: PT017
    else:
        assert 0 <= seconds <= durations.LONGEST


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


def test_bodies_come_back_as_json_would_give_them(queue):
    @given(JSON)
    @example({"z": 1e22, "a": 10**400, "\0": "\0", "m": -0.0, 1: "int", "1": "text"})
    @example(["a\nb\r\u2028", "NULL", '{"}\\,', "%s %(queue)s $1", "😀"])
    @example(nested(100))
    @example([[]] * 500)
    def round_trip(body):
        meta = {"of": body} if len(json.dumps(body)) < 200 else {"of": None}
        queue.send(body, meta=meta)
        queue.send_batch([Message(body, meta=meta), Message(body, meta=meta)])
        single, first, second = queue.receive(3)
        single.ack(body)
        record = queue.get(single.id)
        # repr() tells key order, 1 from 1.0 and 0.0 from -0.0.
        found = [single.body, first.body, second.data.body, record.body, record.result]
        assert {repr(each) for each in found} == {repr(json.loads(json.dumps(body)))}
        assert {repr(each.meta) for each in (single, first, record)} == {repr(json.loads(json.dumps(meta)))}

    round_trip()


@pytest.mark.parametrize("kind", ["idempotency_key", "dedupe_key", "concurrency_key"])
def test_keys_stay_text(queue, kind):
    keys = ["NULL", 'a"b\\,{}', "%s'; --", " ", "😀" * 200, 0, -7, uuid4()]
    sent = queue.send_batch(Message(1, **{kind: key}) for key in keys)
    assert [getattr(queue.get(each.id), kind) for each in sent] == [str(key) for key in keys]
    again = queue.send_batch(Message(1, **{kind: str(key)}) for key in keys)
    assert {each.duplicate for each in again} == {kind != "concurrency_key"}


@pytest.mark.parametrize(
    ("name", "code", "status"),
    [
        ("InvalidArgument", "invalid_argument", 400),
        ("NotFound", "not_found", 404),
        ("AlreadyExists", "already_exists", 409),
        ("ReceiptMismatch", "receipt_mismatch", 409),
        ("LeaseExpired", "lease_expired", 410),
        ("BodyTooLarge", "body_too_large", 413),
        ("Paused", "paused", 423),
    ],
)
def test_errors_carry_code_and_status(name, code, status):
    error = getattr(errors, name)("why")
    assert isinstance(error, errors.PlaxQueueError)
    assert (error.code, error.status) == (code, status)
    assert isinstance(error, ValueError) == (name == "InvalidArgument")
    assert isinstance(error, errors.ReceiptMismatch) == (name in ("ReceiptMismatch", "LeaseExpired"))
