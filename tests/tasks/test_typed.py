"""Typed arguments and return values, and the check of a call against its signature."""

import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group
from django.utils.safestring import mark_safe

from django_plaxqueue import drain, enqueue_many, get_queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.models import Job
from django_plaxqueue.values import typed as conversion
from django_plaxqueue.values.typed import converter
from tests.tasks import typed
from tests.tasks.declared import calls, echo, flaky, run
from tests.tasks.site import run_in_site
from tests.tasks.typed import Receipt, acharge, charge, everything

pytestmark = pytest.mark.django_db
queue = get_queue("default")
ID, DAY = UUID(int=7), date(2030, 1, 2)


class Frozen(datetime):
    """As freezegun and pendulum have."""


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("uuid", ID, str(ID)),
        ("decimal", Decimal("0.100000000000000000000000000001"), "0.100000000000000000000000000001"),
        ("day", DAY, "2030-01-02"),
        ("moment", datetime(2030, 1, 2, 3, 4, 5, 6, UTC), "2030-01-02T03:04:05.000006Z"),
        ("moment", datetime(2030, 1, 2, tzinfo=ZoneInfo("Asia/Tokyo")), "2030-01-02T00:00:00+09:00"),
        ("moment", datetime(2030, 1, 2), "2030-01-02T00:00:00"),
        ("clock", time(3, 4), "03:04:00"),
        ("span", timedelta(days=-1, microseconds=1), "-PT86399.999999S"),
        ("size", typed.Size.SMALL, "s"),
        ("level", typed.Level.LOW, 1),
        ("receipt", Receipt(ID, Decimal(1), [2**70]), {"id": str(ID), "total": "1", "notes": [2**70]}),
        ("ids", [ID], [str(ID)]),
        ("prices", {ID: [Decimal("1.50"), None]}, {str(ID): ["1.50", None]}),
        ("pair", (DAY, 1), ["2030-01-02", 1]),
        ("order", ID, str(ID)),
        ("implicit", None, None),
        ("implicit", DAY, "2030-01-02"),
        ("uuid", None, None),
    ],
)
def test_a_value_is_stored_as_json_and_arrives_as_its_type(name, value, stored):
    for given in (value, stored):
        result = everything.enqueue(**{name: given})
        assert result == everything.get_result(result.id)
        assert queue.get(result.id).body["kwargs"] == result.kwargs == {name: stored}
    assert drain().done == 2
    assert [(call[name], type(call[name])) for call in calls] == [(value, type(value))] * 2


def test_subclasses_are_accepted():
    run(everything, moment=Frozen(2030, 1, 2), receipt=Receipt(ID, Decimal(1), [mark_safe("x")]))
    assert (calls[0]["moment"], calls[0]["receipt"].notes) == (datetime(2030, 1, 2), ["x"])


@pytest.mark.parametrize("task", [charge, acharge])
def test_a_return_value_arrives_as_its_type(task, either_path):
    result = run(task, ID, amount=Decimal("1.10"))
    assert result.return_value == Receipt(ID, Decimal("2.20"))
    assert queue.get(result.id).result == {"id": str(ID), "total": "2.20", "notes": []}


def test_a_receiver_gets_the_typed_return_value(heard):
    run(charge, ID, Decimal(1))
    assert heard[-1] == ("finished", "SUCCESSFUL", Receipt(ID, Decimal(2)))


def test_a_key_function_gets_typed_arguments():
    assert queue.get(charge.enqueue(str(ID), 1).id).dedupe_key == ID.hex


def test_variadic_parameters():
    run(typed.variadic, 1, DAY, DAY, tea=Decimal(2))
    assert calls == [(1, (DAY, DAY), {"tea": Decimal(2)})]


def test_other_annotations_count_as_none():
    run(typed.partly_typed, (1,), str(ID), "not a number", ID)
    assert calls == [([1], str(ID), "not a number", ID)]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="It needs the type statement")
def test_type_statements_and_unquoted_annotations():
    source = "type Ids = list[UUID]\ntype Tree = list[Tree]\ndef ids() -> Ids: ...\ndef tree() -> Tree: ...\n"
    if sys.version_info >= (3, 14):
        source += "def ids(other: NotImported) -> Ids: ..."
    exec(source, names := {"UUID": UUID})
    assert conversion.result_converter(names["ids"], "It").decode([str(ID)]) == [ID]
    assert conversion.result_converter(names["tree"], "It") is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: charge.enqueue("seven", 1), r"order_id of charge\(\) does not fit.*Invalid UUID"),
        (lambda: charge.enqueue(None, 1), "order_id of charge"),
        (lambda: everything.enqueue(day=datetime(2030, 1, 2)), "day of everything"),
        (lambda: everything.enqueue(ids=[ID, 2]), r"ids of everything.*\$\[1\]"),
        (lambda: everything.enqueue(size="huge"), "size of everything"),
        (lambda: charge.enqueue(Group(), 1), "order_id of charge.*Group's pk"),
        (lambda: everything.enqueue(receipt=Receipt(ID, 1, [Group()])), "receipt of.*Group's pk"),
        (lambda: everything.enqueue(ids=Group.objects.all()), "ids of.*list of pks"),
        (lambda: echo.enqueue(group={"a": [Group()]}), "group of echo.*Group's pk"),
        (lambda: echo.enqueue(datetime.now(UTC)), "Unsupported type.*To pass a datetime, annotate"),
        (lambda: typed.partly_typed.enqueue(1, ID, 1, ID), "either of.*union with str"),
        (lambda: echo.enqueue(Enum("Rate", {"HALF": 0.5}).HALF), "all text or all integers"),
        (lambda: charge.enqueue(ID), r"charge\(\).*missing a required argument: 'amount'"),
        (lambda: charge.enqueue(ID, 1, 2), "too many positional"),
        (lambda: charge.enqueue(ID, 1, amount=1), "multiple values for argument 'amount'"),
        (lambda: charge.enqueue(ID, 1, tip=1), "unexpected keyword argument 'tip'"),
        (lambda: acharge.enqueue(order_id=ID, amount=1), "order_id"),
        (lambda: flaky.enqueue("os", 1, context=1), "multiple values for argument 'context'"),
        (lambda: typed.in_a_transaction.enqueue(), "missing a required argument: 'day'"),
        (lambda: enqueue_many(charge, [[ID, 1], [ID]]), "entry 1 of the batch"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_call_is_refused_before_any_sql(call, message, django_assert_num_queries):
    with django_assert_num_queries(0), pytest.raises(TypeError, match=message):
        call()


def test_nan_does_not_turn_into_none():
    with pytest.raises(InvalidArgument, match="NaN"):
        everything.enqueue(receipt=Receipt(ID, 1, [float("nan")]))


def test_decorated_tasks():
    run(typed.in_a_transaction, DAY)
    run(typed.injected, "note", day=DAY)
    assert calls == [DAY, ("client", "note", DAY)]


def test_a_stored_value_that_no_longer_fits_fails_that_job_alone(either_path):
    bad, good = everything.enqueue(day=DAY), everything.enqueue(day=DAY)
    Job.objects.filter(id=queue.get(bad.id).id).update(body={"args": [], "kwargs": {"day": 5}})
    counts = drain()
    bad.refresh()
    good.refresh()
    assert (counts.done, bad.status, good.status) == (1, "FAILED", "SUCCESSFUL")
    assert "TypeError: Argument day of everything() does not fit" in bad.errors[0].traceback


def test_a_return_value_that_does_not_fit_fails_with_no_retry():
    result = run(typed.returns, "soon")
    assert (result.status, calls) == ("FAILED", ["soon"])
    assert "The return value of returns() does not fit" in result.errors[0].traceback
    assert run(typed.returns, None).return_value is None


def test_a_stored_return_value_that_no_longer_fits_can_still_be_read(caplog):
    result = run(typed.returns, "2030-01-02")
    Job.objects.update(result="from older code")
    result.refresh()
    assert result.return_value == "from older code"
    assert "The return value of returns() does not fit" in caplog.text


def test_msgspec_is_imported_only_for_a_typed_task(site_env):
    code = """
import sys, django
django.setup()
from django_plaxqueue import drain
from tests.tasks import declared, typed
declared.echo.enqueue(1), declared.flaky.enqueue("os", 0)
assert drain().done == 2 and "msgspec" not in sys.modules
typed.returns.enqueue(None)
assert "msgspec" in sys.modules
"""
    run_in_site(code, site_env)


def test_a_missing_converter_is_not_taken_for_a_missing_annotation(monkeypatch):
    monkeypatch.setitem(sys.modules, "msgspec", None)
    with pytest.raises(ImportError, match="msgspec"):
        converter(print, UUID, "It")
