"""How often a process notifies, and that waiters look again once a notification's cover has ended."""

from types import SimpleNamespace

import pytest

from django_plaxqueue import get_primitive
from django_plaxqueue.client import waiting
from django_plaxqueue.store.db import notify
from django_plaxqueue.store.statements import Address
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(notify, "_covers", {})
    for module in (notify, waiting):
        monkeypatch.setattr(module, "time", clock)
    return clock


def kinds_sent(clock, sends, gap):
    payloads = []
    for _ in range(sends):
        clock.now += gap
        payloads.append(notify.next_payload(Address("default", DEFAULT_PRIMITIVE, "emails"), notify.JOBS))
    return [payload.split()[-1] for payload in payloads if payload]


def test_each_lone_send_notifies(clock):
    assert kinds_sent(clock, 10, gap=0.03) == ["jobs"] * 10


def test_stream_of_sends_notifies_five_times_a_second_until_it_ends(clock):
    assert kinds_sent(clock, 1000, gap=0.001) == ["jobs"] + ["jobs+"] * 5
    assert kinds_sent(clock, 2, gap=5) == ["jobs"] * 2


@pytest.mark.parametrize(
    ("options", "kind"), [({}, "jobs"), ({"priority": 5}, "other"), ({"delay": "1s"}, "other")], ids=str
)
def test_a_publish_announces_what_a_send_does(live, monkeypatch, options, kind):
    kinds, topics = [], get_primitive().topics
    topics.subscribe("news", live.name)
    monkeypatch.setattr(notify, "next_payload", lambda address, kind: kinds.append(kind) or "payload")
    live.send(1, **options)
    topics.publish("news", 1, **options)
    assert kinds == [kind, kind]


def test_wait_looks_again_as_each_kind_of_cover_ends(clock):
    timer, start, tries = waiting.Timer(60, None), clock.now, []
    for _ in range(3):
        timer.begin_pause([])
        clock.now, timer.notified = timer.next_try, False
        tries.append(clock.now - start)
    assert tries == pytest.approx([notify.QUIET, notify.STREAM, notify.STREAM + waiting.POLL])
