"""The Tasks screen, and the problem and the totals that name a task."""

from types import SimpleNamespace

import pytest

from django_plaxqueue import drain, models, task_options
from django_plaxqueue.client.health import problems
from django_plaxqueue.client.stats import task_totals, totals
from django_plaxqueue.models.rollup import TaskRollup
from django_plaxqueue.remote.http import metrics
from django_plaxqueue.store.queries import rollups
from tests.admin.support import age, finish, links, url
from tests.admin.test_health import sample
from tests.tasks.conftest import our_backend  # noqa: F401
from tests.tasks.declared import echo, task

pytestmark = pytest.mark.django_db


@task
@task_options(retries=5)
def charge():
    raise ConnectionError("the bank is down")


def test_one_failing_task_is_named_among_many_that_succeed(operator):
    for n in range(40):
        echo.enqueue(n)
    ids = [charge.enqueue().id.partition("-")[0] for _ in range(3)]
    drain()
    finish("default", "ack")
    [problem] = problems()
    assert (problem.kind, problem.task) == ("failing", charge.module_path)
    assert (
        problem.message
        == f"Task {charge.module_path} in default keeps failing: 3 attempts. The latest: ConnectionError."
    )
    assert [(each.task, each.done, each.retry) for each in task_totals()] == [
        (charge.module_path, 0, 3),
        (echo.module_path, 40, 0),
    ]
    assert [(each.done, each.retry) for each in totals()] == [(41, 3)]

    page = operator.open("taskstats_changelist")
    assert [(each.runs, each.failures) for each in page.context["page"]] == [(3, 3), (40, 0)]
    finish("default", "ack", task=f"{charge.module_path}_later")
    jobs = {"queue": "default", "q": f'"{charge.module_path}"'}
    assert url("job_changelist", **jobs) in links(page)
    assert sorted(operator.listed(**jobs)) == list(map(int, ids))


def test_tasks_are_ordered_and_measured_over_each_period(operator):
    def listed(**params):
        return [each.task for each in operator.open("taskstats_changelist", **params).context["page"]]

    sample(task="quick", count=100, waits=[60] * 100, runs=[0.01] * 100)
    sample(task="slow", count=100, waits=[1] * 100, runs=list(range(1, 101)))
    sample("dead", task="broken", minutes=30, runs=[0.1])
    sample(task="nightly", minutes=600, runs=[1])
    assert listed() == ["broken", "slow", "quick"]
    assert listed(span="15m", order="wait") == ["quick", "slow"]
    assert listed(span="day", order="run_time") == ["slow", "nightly", "broken", "quick"]
    assert (listed(q="SLO"), listed(queue="other")) == (["slow"], [])
    # The true figures are 50 and 95 seconds.
    assert "49 s / 1.6 min" in operator.read("taskstats_changelist", q="slow")


def test_the_metrics_name_tasks_and_keep_the_queues_in_trouble_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(metrics, "MOST", 2)
    for queue in "abc":
        sample(queue=queue, task="shop.ship", count=7)
    sample("retry", queue="z", task="shop.charge", count=3)
    families = {
        each.name: each.samples
        for each in metrics.Collector(SimpleNamespace(using="default", group="default")).collect()
    }
    for name in ("jobs", "attempts", "task_attempts"):
        assert {each.labels["queue"] for each in families[f"plaxqueue_{name}"]} == {"a", "z"}
    counted = {
        (each.labels["task"], each.labels["outcome"]): each.value
        for each in families["plaxqueue_task_attempts"]
        if each.value
    }
    assert counted == {("shop.ship", "done"): 7, ("shop.charge", "retry"): 3}
    assert [each.value for each in families["plaxqueue_left_out"]] == [2, 2]


def test_a_tasks_spans_expire_and_a_long_name_stops_nothing():
    sample(task="".join(map(str, range(3000))))
    rollups.roll_up("default")
    assert not models.Sample.objects.exists()
    age(TaskRollup, 8 * 1440, "expires_at")
    assert [each.done for each in task_totals()] == [1]
    assert TaskRollup.objects.count() == 1
