"""Several services on one database. One process here plays each worker in turn."""

import sys
from datetime import timedelta

import pytest
from django.db.models import F

from django_plaxqueue.client import declarations
from django_plaxqueue.client.schedules import sync_schedules
from django_plaxqueue.models import Schedule, ScheduleSet
from django_plaxqueue.store import time_travel
from tests.schedules.helpers import HOUR, jobs
from tests.schedules.test_deploys import Process, a_minute_passes, in_force

pytestmark = pytest.mark.django_db


@pytest.fixture
def start(settings, monkeypatch):
    def start(module, bodies, loaded=False):
        """A worker that imports one module, which the other workers have not loaded unless `loaded`."""
        settings.PLAXQUEUE = {"IMPORTS": [module]}
        if loaded:
            monkeypatch.setitem(sys.modules, module, sys)
        return Process(bodies, module=module)

    return start


def test_each_service_keeps_its_schedules_through_the_others_deploys(start):
    shop, billing = start("shop_jobs", {"digest": "1"}), start("billing_jobs", {"invoice": "1", "dun": "1"})
    a_minute_passes()
    ScheduleSet.objects.update(seen_at=F("seen_at") + timedelta(seconds=30))
    shop.tick()
    billing.tick(HOUR)
    assert len(jobs()) == 3
    start("billing_jobs", {"invoice": "2"})
    billing.tick()
    assert in_force() == {"digest": "1", "invoice": "2"}
    start("shop_jobs", {})
    assert in_force() == {"invoice": "2"}


def test_a_schedule_of_both_services_stays_until_neither_declares_it(start):
    start("shop_jobs", {"shared": "1"})
    billing = start("billing_jobs", {"shared": "2"})
    start("shop_jobs", {"shared": "1"})
    billing.tick(HOUR)
    assert jobs("body") == ["2"]
    start("billing_jobs", {})
    assert in_force() == {"shared": "1"}
    start("shop_jobs", {})
    assert in_force() == {}


def test_a_module_that_leaves_imports_takes_its_schedules_once_its_workers_are_gone(start):
    start("old_jobs", {"dropped": "1"}).stop()
    new = start("new_jobs", {"added": "1"})
    a_minute_passes()
    new.tick(HOUR)
    assert (in_force(), len(jobs())) == ({"added": "1"}, 1)


def test_a_deploy_that_changes_imports_removes_at_once_what_its_loaded_modules_dropped(start):
    start("old_jobs", {"dropped": "1"}, loaded=True).stop()
    start("more_jobs", {"added": "1"})
    assert in_force() == {"added": "1"}


def test_a_service_that_was_down_catches_up_as_if_it_were_alone(start):
    start("shop_jobs", {"digest": "1"}).stop()
    billing = start("billing_jobs", {})
    a_minute_passes()
    billing.tick(3 * HOUR)
    assert jobs() == []
    start("shop_jobs", {"digest": "2"}).tick()
    assert jobs("body") == ["2"]


def test_a_service_that_was_only_cut_off_comes_back_without_a_restart(start):
    shop, billing = start("shop_jobs", {"digest": "1"}), start("billing_jobs", {"invoice": "1"})
    a_minute_passes()
    billing.tick()
    time_travel.advance("default", HOUR)
    shop.tick()
    assert len(jobs()) == 2


def test_a_service_that_only_drains_lives_beside_anothers_workers(start, settings):
    start("shop_jobs", {"digest": "1"})
    settings.PLAXQUEUE = {"IMPORTS": ["billing_jobs"]}
    declarations.declared.clear()
    declarations.schedule("invoice", every="1h", queue="reports", body="1")
    sync_schedules(partial=True)
    assert in_force() == {"digest": "1", "invoice": "1"}


def test_the_set_of_an_earlier_release_is_replaced_by_a_worker_and_not_by_drain(start):
    start("shop_jobs", {"kept": "1", "dropped": "1"})
    ScheduleSet.objects.update(service=None, definitions=None, digest="earlier")
    due = Schedule.objects.get(name="kept").next_at
    declarations.declared.clear()
    sync_schedules(partial=True)
    assert len(in_force()) == 2
    start("shop_jobs", {"kept": "2"})
    assert (in_force(), Schedule.objects.get(name="kept").next_at) == ({"kept": "2"}, due)
