"""A span for each run, in the trace of whoever sent the job."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opentelemetry import context, propagate, trace

from django_plaxqueue.contrib import tracing
from django_plaxqueue.version import VERSION
from django_plaxqueue.worker.job import RunningJob

KEY = "_otel"
_tracer = trace.get_tracer("django_plaxqueue", VERSION)
_UNSAMPLED = trace.SpanContext(
    int(tracing.UNSAMPLED_TRACE, 16), int(tracing.UNSAMPLED_SPAN, 16), is_remote=False
)


class OpenTelemetry:
    trace_key = KEY

    def on_send(self, meta: dict[str, Any]) -> None:
        headers: dict[str, str] = {}
        if trace.get_current_span().get_span_context().trace_id not in (
            trace.INVALID_TRACE_ID,
            _UNSAMPLED.trace_id,
        ):
            propagate.inject(headers)
        else:
            # Start a trace, so that all the runs of the job, and the jobs that they send, share one.
            attributes = {
                "messaging.system": "plaxqueue",
                "messaging.operation.name": "create",
                "messaging.operation.type": "create",
            }
            with _tracer.start_as_current_span(
                "create", context.Context(), kind=trace.SpanKind.PRODUCER, attributes=attributes
            ):
                propagate.inject(headers)
        tracing.attach(meta, KEY, headers)

    def untraced(self) -> AbstractContextManager[object]:
        return trace.use_span(trace.NonRecordingSpan(_UNSAMPLED))

    @contextmanager
    def around(self, job: RunningJob) -> Iterator[None]:
        token = context.attach(propagate.extract(tracing.headers_of(job.meta, KEY), context.Context()))
        span = _tracer.start_span(
            f"process {job.task or job.queue}",
            kind=trace.SpanKind.CONSUMER,
            attributes=tracing.attributes(job),
        )
        failed = False
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        except BaseException as error:
            failed = True
            span.record_exception(error)
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            span.end()
            context.detach(token)
            # Only the SDK's provider has this method.
            if (
                failed
                and tracing.must_flush(job)
                and (flush := getattr(trace.get_tracer_provider(), "force_flush", None))
            ):
                flush(2000)
