"""The Sentry and OpenTelemetry middleware, under real workers."""

import subprocess
import sys

import pytest

from django_plaxqueue import get_queue
from django_plaxqueue.models import Job
from tests.tasks.site import TASKS
from tests.waiting import wait_until
from tests.worker.conftest import managed
from tests.worker.harness import Fleet
from tests.worker.jobs import job, sql

MIDDLEWARE = {
    "sentry": "django_plaxqueue.contrib.sentry.Sentry",
    "otel": "django_plaxqueue.contrib.opentelemetry.OpenTelemetry",
}
#: Sends inside a span, and prints the id of its trace.
SENDER = {
    "sentry": """
        import sentry_sdk
        start = getattr(sentry_sdk, "start_transaction", sentry_sdk.start_span)
        with start(name="request"):
            print(sentry_sdk.get_traceparent()[:32])""",
    "otel": """
        from opentelemetry import trace
        with trace.get_tracer("site").start_as_current_span("request") as span:
            print(f"{span.get_span_context().trace_id:032x}")""",
}


@pytest.fixture
def fleet(site_env, tmp_path):
    yield from managed(Fleet(tmp_path, site_env["DATABASE_URL"], "tests.tracing.site", site_env))


def site(sdk, listed=True, **more):
    return {"settings": {"TRACING": sdk, "PLAXQUEUE": {"MIDDLEWARE": [MIDDLEWARE[sdk]] * listed}, **more}}


def run_in_site(fleet, sdk, code):
    start = (
        "import django; django.setup()\nimport tests.tracing.site\nfrom django_plaxqueue import *\nif True:"
    )
    command = [sys.executable, "-c", start + code]
    return subprocess.check_output(command, env=fleet.env(**site(sdk)), text=True).strip()


def send(queue, user, action, **options):
    return get_queue(queue).send([user, action], **{"max_attempts": 1} | options).id


def events(fleet):
    return [entry.data for entry in fleet.journal.find("sentry")]


def breadcrumbs(event):
    """Those that a handler added, and any that the worker's own statements or logs did."""
    messages = [crumb["message"] for crumb in event.get("breadcrumbs", {}).get("values", ())]
    return [text for text in messages if text.startswith("Working") or "failed" in text or "INSERT" in text]


@pytest.mark.parametrize("sdk", MIDDLEWARE)
def test_each_run_is_a_span_in_the_senders_trace(fleet, sdk):
    sends = """
            get_queue("sync").send([None, "send"])
            get_queue("async").send([None, "raise"], max_attempts=1)
            get_queue("timed").send([None, "hang"], max_attempts=1)"""
    trace = run_in_site(fleet, sdk, SENDER[sdk] + sends)
    before = len(fleet.journal.find("span"))
    send("sync", None, None, meta={"_sentry": 7, "_otel": {"traceparent": None}})

    fleet.burst(**site(sdk))

    spans = fleet.journal.find("span")[before:]
    runs = [span for span in spans if span.name.removeprefix("process ") in ("sync", "async", "timed")]
    # The rest are what a job did. One of the worker's own would lie in another trace.
    assert {span.trace for span in spans if span not in runs} <= {trace}
    found = sorted((span.name.removeprefix("process "), span.trace == trace, span.failed) for span in runs)
    joined = [("async", True, True), ("sync", True, False), ("sync", True, False), ("timed", True, True)]
    assert found == sorted([*joined, ("sync", False, False)])


def test_spans_follow_the_conventions_for_messaging(fleet):
    id = send("sync", None, "raise")

    fleet.burst(**site("otel"))

    [span] = fleet.journal.find("span")
    assert (span.name, span.kind) == ("process sync", "CONSUMER")
    assert span.attributes == {
        "messaging.system": "plaxqueue",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "sync",
        "messaging.message.id": str(id),
        "error.type": "ValueError",
    }


@pytest.mark.parametrize("sdk", MIDDLEWARE)
def test_traces_do_not_split_a_batch_or_join_a_schedules_slots(fleet, sdk):
    run_in_site(
        fleet,
        sdk,
        SENDER[sdk] + "\n            get_queue('batch').send(1)\n        get_queue('batch').send(2)",
    )
    assert len({str(meta) for meta in Job.objects.values_list("meta", flat=True)}) == 2

    worker = fleet.start(**site(sdk, TICK=True))
    wait_until(lambda: Job.objects.filter(queue="sync", status="done").count() > 1)
    worker.stop()

    assert [each.result for each in Job.objects.filter(queue="batch")] == [2, 2]
    ticks = [span.trace for span in fleet.journal.find("span") if span.name.endswith("sync")]
    assert len(set(ticks)) == len(ticks) > 1


def test_a_huge_baggage_does_not_fail_a_send(fleet):
    code = """
        from opentelemetry import baggage, context
        context.attach(baggage.set_baggage("big", "x" * 4000))
        get_queue("sync").send(None, meta={"mine": "y" * 1000})"""
    run_in_site(fleet, "otel", code)

    assert list(Job.objects.get().meta["_otel"]) == ["traceparent"]


def test_each_death_is_one_event_with_its_own_user(fleet):
    ran = {
        send("sync", "ann", "raise", max_attempts=3): "ann",
        send("async", "bob", "raise"): "bob",
        send("timed", "cy", "hang"): "cy",
        send("sync", "di", "dead_letter"): "di",
    }
    crashed, lost = send("sync", "ed", "crash", delay="1h"), send("nobody", "flo", None)
    get_queue("nobody").receive()
    sql("UPDATE plaxqueue_job SET queue = 'sync', lease_until = now() WHERE id = %s", lost)
    fleet.burst("--concurrency", 1, **site("sentry"))
    sql("UPDATE plaxqueue_job SET run_at = now() WHERE id = %s", crashed)
    fleet.burst(**site("sentry"))
    cancelled = send("nobody", "gus", None)
    cancel = f"""
        import sentry_sdk
        sentry_sdk.set_user({{"id": "operator"}})
        get_queue("nobody").cancel({cancelled})"""
    run_in_site(fleet, "sentry", cancel)

    by_job = {int(event["tags"]["job_id"]): event for event in events(fleet)}
    assert len(events(fleet)) == len(by_job) == Job.objects.filter(status="dead").count() == 7
    for id, event in by_job.items():
        user = ran.get(id)
        assert (event.get("user", {}).get("id"), event["tags"].get("customer")) == (user, user)
        assert breadcrumbs(event) == ([f"Working for {user}"] if user else [])
        assert event["tags"]["queue"] == job(id).queue
    types = {id: by_job[id]["exception"]["values"][-1]["type"] for id in list(ran)[:3]}
    assert list(types.values()) == ["ValueError", "ValueError", "TimeoutError"]
    assert "worker died" in by_job[crashed]["message"]


@pytest.mark.parametrize("queue", ["sync", "async", "timed"])
def test_a_user_stays_in_its_job_where_the_middleware_is_not_listed(fleet, queue):
    (
        send(queue, "ann", "query" if queue != "async" else None),
        send(queue, None, "report"),
        send(queue, None, "raise"),
    )

    fleet.burst("--concurrency", 1, **site("sentry", listed=False))

    assert "Seen" in [event.get("message") for event in events(fleet)]
    assert [
        event
        for event in events(fleet)
        if "ann" in str([event.get("user"), event.get("tags"), breadcrumbs(event)])
    ] == []


@pytest.mark.parametrize("sdk", MIDDLEWARE)
def test_a_workflow_is_one_trace_and_its_wait_is_no_failure(fleet, sdk):
    run_in_site(fleet, sdk, "\n    get_queue('flow').send(None)")

    fleet.burst(**site(sdk, TASKS=TASKS, ROOT_URLCONF=None))

    runs = [span for span in fleet.journal.find("span") if span.name.endswith(("flow", ".child"))]
    assert [span.failed for span in runs] == [False] * 3
    assert len({span.trace for span in runs}) == 1
    assert events(fleet) == []
