"""A site with the real SDKs, whose transports write to the journal. The setting TRACING picks one."""

import os
import time

from django.conf import settings
from django.contrib.auth.models import User

from django_plaxqueue import get_queue, handler, schedule, workflow
from tests.tasks.declared import task
from tests.worker.site.probes import journal

if settings.TRACING == "sentry":
    import sentry_sdk
    from sentry_sdk.integrations.django import DjangoIntegration

    class Transport(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            for item in envelope.items:
                if item.type == "event":
                    journal.note("sentry", data=item.payload.json)
                elif item.type == "transaction":
                    event = item.payload.json
                    trace = event["contexts"]["trace"]
                    note_span(event["transaction"], trace["trace_id"], trace.get("status", "ok") != "ok")
                    for span in event["spans"]:
                        note_span(span["description"], span["trace_id"], False)
                elif item.type == "span":
                    for span in item.payload.json["items"]:
                        note_span(span["name"], span["trace_id"], span["status"] != "ok")

    # Looking for the other integrations would take most of each process's start.
    sentry_sdk.init(
        "http://key@localhost/1",
        transport=Transport,
        traces_sample_rate=1.0,
        auto_enabling_integrations=False,
        integrations=[DjangoIntegration()],
    )
else:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class Exporter(SpanExporter):
        def export(self, spans):
            for span in spans:
                fields = {"attributes": dict(span.attributes), "kind": span.kind.name}
                note_span(span.name, f"{span.context.trace_id:032x}", not span.status.is_ok, **fields)

    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(Exporter()))


def note_span(name, trace_id, failed, **fields):
    journal.note("span", name=name, trace=trace_id, failed=failed, **fields)


def work(job):
    """The body names a user, and what to do then."""
    user, action = job.body
    if user and settings.TRACING == "sentry":
        sentry_sdk.set_user({"id": user})
        sentry_sdk.set_tag("customer", user)
        sentry_sdk.add_breadcrumb(message=f"Working for {user}")
    match action:
        case "raise":
            raise ValueError("It went wrong")
        case "dead_letter":
            job.dead_letter("No use")
        case "crash":
            os._exit(9)
        case "hang":
            time.sleep(600)
        case "query":
            User.objects.count()
        case "send":
            get_queue("sync").send([None, None])
        case "report":
            sentry_sdk.capture_message("Seen")


async def awork(job):
    work(job)


handler("sync", backoff=lambda attempt: "0s")(work)
handler("async")(awork)
handler("timed", timeout="300ms")(work)


@task
def child():
    pass


@handler("flow")
def flow(job):
    workflow.run("child", child)


handler("batch", batch=10)(lambda jobs: len(jobs))

if getattr(settings, "TICK", False):
    schedule("tick", every="200ms", queue="sync", body=[None, None])
