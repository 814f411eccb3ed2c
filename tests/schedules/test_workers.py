"""Schedules under real workers."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import pairwise
from threading import Barrier

import pytest
from django.db import connection

from django_plaxqueue import get_queue, schedule
from django_plaxqueue.client.saved_schedules import save_schedule
from django_plaxqueue.client.schedules import list_schedules, pause_schedule, run_due, sync_schedules
from django_plaxqueue.models import Job, ScheduleSet, Worker
from django_plaxqueue.store import time_travel
from tests.schedules.helpers import HOUR, jobs
from tests.tasks.site import start_worker  # noqa: F401
from tests.waiting import wait_until


@pytest.fixture
def start(start_worker):  # noqa: F811
    def start(bodies, *flags, **env):
        return start_worker(*flags, imports=["tests.schedules.site"], SCHEDULES=json.dumps(bodies), **env)

    return start


def more_ticks(queue, count=3):
    sent = Job.objects.filter(queue=queue)
    enough = sent.count() + count
    wait_until(lambda: sent.count() >= enough)


def test_five_workers_and_one_killed_at_the_tick(start, tmp_path):
    workers = [start({"beat": 1}, DIE_IF=str(tmp_path / "die")) for _ in range(5)]
    wait_until(lambda: Worker.objects.count() == 5, 60)
    more_ticks("beat")
    purged = [job.slot for job in get_queue("beat").take(max=3)]
    assert get_queue("beat").purge("done") == 3
    (tmp_path / "die").touch()
    wait_until(lambda: -signal.SIGKILL in [worker.poll() for worker in workers])
    more_ticks("beat", 5)
    assert {later - earlier for earlier, later in pairwise(purged + jobs())} == {timedelta(milliseconds=200)}


def test_a_rolling_deploy_and_its_rollback(start):
    old = {"edited": "old", "removed": "old", "paused": "old"}
    start(old)
    more_ticks("removed", 1)
    pause_schedule("paused")
    new = start({"edited": "new", "paused": "new"})
    wait_until(lambda: len(list_schedules()) == 2)
    since = Job.objects.filter(id__gt=max(jobs("id")))

    # The old code starts once more, and has had its say when it exits.
    assert start(old, "--burst").wait(60) == 0
    new.terminate()
    assert new.wait(60) == 0
    more_ticks("edited")  # Only the first old worker is left to send these.
    assert set(since.values_list("queue", "body")) == {("edited", "new")}

    ScheduleSet.objects.update(seen_at="2000-01-01T00:00Z")
    start(old)
    more_ticks("removed", 1)
    assert [(info.name, info.paused) for info in list_schedules() if info.name != "edited"] == [
        ("paused", True),
        ("removed", False),
    ]


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_eight_at_the_same_instant(transactional_db, isolation):
    schedule("report", every="36500d", queue="reports")
    schedule("once", every="36500d", queue="once", overlap=False)
    barrier, rounds = Barrier(8), 10

    def work(number):
        try:
            connection.cursor().execute("SET default_transaction_isolation = %s", [isolation])
            barrier.wait(30)
            sync_schedules()
            for _ in range(rounds):
                if barrier.wait(30) == 0:
                    time_travel.advance("default", 36500 * 24 * HOUR)
                barrier.wait(30)
                run_due("default")
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert sorted(jobs("queue")) == ["once"] + ["reports"] * rounds


def test_two_services_keep_their_schedules_and_send_a_saved_one_once(start_worker):  # noqa: F811
    def start(bodies, *more):
        return start_worker(imports=["tests.schedules.site", *more], SCHEDULES=json.dumps(bodies))

    save_schedule("saved", every="200ms", queue="saved", missed="all")
    start({"shop": 1})
    more_ticks("shop", 1)
    start({"billing": 1, "dropped": 1}, "json")
    more_ticks("dropped", 1)
    start({"billing": 1}, "json")
    wait_until(lambda: [info.name for info in list_schedules()] == ["billing", "saved", "shop"], 60)
    for queue in ("shop", "billing"):
        more_ticks(queue)
    slots = Job.objects.filter(queue="saved").order_by("slot").values_list("slot", flat=True)
    assert {later - earlier for earlier, later in pairwise(slots)} == {timedelta(milliseconds=200)}
