"""A span for each run, in the trace of whoever sent the job, and one event for each death."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import sentry_sdk

from django_plaxqueue import conf
from django_plaxqueue.contrib import tracing
from django_plaxqueue.values.records import CANCELLED, Record
from django_plaxqueue.worker.completer import was_reported
from django_plaxqueue.worker.job import RunningJob, current_job

KEY = "_sentry"
_OPERATION = "queue.process"


class Sentry:
    """The worker has already given each run a scope of its own."""

    trace_key = KEY

    def on_send(self, meta: dict[str, Any]) -> None:
        with sentry_sdk.isolation_scope():
            if (sentry_sdk.get_traceparent() or "").startswith(tracing.UNSAMPLED_TRACE):
                _join_trace({})
            headers = {"sentry-trace": sentry_sdk.get_traceparent(), "baggage": sentry_sdk.get_baggage()}
        tracing.attach(meta, KEY, headers)

    @contextmanager
    def untraced(self) -> Iterator[None]:
        with sentry_sdk.isolation_scope():
            _join_trace({"sentry-trace": f"{tracing.UNSAMPLED_TRACE}-{tracing.UNSAMPLED_SPAN}-0"})
            yield

    @contextmanager
    def around(self, job: RunningJob) -> Iterator[None]:
        _tag(job)
        try:
            with _span(job):
                try:
                    yield
                except BaseException as error:
                    # Reported here, while the job's scope and the exception's frames are still there.
                    if job.this_attempt.dies_of(error):
                        sentry_sdk.capture_exception(error)
                        job.this_attempt.mark_reported(KEY)
                    raise
        except BaseException:
            if tracing.must_flush(job):
                sentry_sdk.flush(timeout=2)
            raise

    def on_death(self, job: Record) -> None:
        """Report a death that around() did not see: a crash, lost lease, expiry, cancel or dead_letter()."""
        if was_reported(job.id, KEY):
            return
        with sentry_sdk.isolation_scope() as scope:
            if (running := current_job()) is None or running.id != job.id:
                # The present scope belongs to whoever caused or noticed the death, so clear its details.
                if running is not None:
                    scope.clear()
                    sentry_sdk.get_current_scope().clear()
                scope.set_user(None)
                scope.clear_breadcrumbs()
                _join_trace(tracing.headers_of(job.meta, KEY))
            _tag(job)
            name, cause = job.task or job.queue, job.error_type or "dead-lettered"
            scope.fingerprint = ["plaxqueue", name, cause]
            scope.set_context("job", {"id": job.id, "attempts": job.attempts, "error": job.last_error})
            level: Any = "warning" if job.error_type == CANCELLED else "error"
            sentry_sdk.capture_message(f"A job of {name} is dead: {cause}", level)


def _streams_spans() -> bool:
    """Whether the SDK streams spans: version 3 always, and version 2 if the site has opted in."""
    options = sentry_sdk.get_client().options
    return not hasattr(sentry_sdk, "start_transaction") or options.get("trace_lifecycle") == "stream"


def _join_trace(headers: dict[str, str]) -> None:
    """With no headers it starts a trace."""
    sdk: Any = sentry_sdk
    if not _streams_spans():
        sdk.continue_trace(headers)
    elif headers:
        sdk.traces.continue_trace(headers)
    else:
        sdk.traces.new_trace()


def _span(job: RunningJob) -> AbstractContextManager[Any]:
    sdk: Any = sentry_sdk  # The two versions differ in their types.
    name, headers = job.task or job.queue, tracing.headers_of(job.meta, KEY)
    attributes = tracing.attributes(job) | {"messaging.message.retry.count": job.attempts - 1}
    if _streams_spans():
        _join_trace(headers)
        attributes |= {"sentry.op": _OPERATION, "sentry.segment.name.source": "task"}
        return sdk.traces.start_span(name=name, attributes=attributes, parent_span=None)  # type: ignore[no-any-return]
    transaction = sdk.start_transaction(sdk.continue_trace(headers, op=_OPERATION, name=name, source="task"))
    for key, value in attributes.items():
        transaction.set_data(key, value)
    return transaction  # type: ignore[no-any-return]


def _tag(job: RunningJob | Record) -> None:
    sentry_sdk.set_tags({"queue": job.queue, "job_id": job.id} | ({"task": job.task} if job.task else {}))


def _drop_logged_failures(event: Any, hint: dict[str, Any]) -> Any:
    """The SDK can make events of log records, which would repeat a death or report a retry."""
    record = hint.get("log_record")
    ours = record is not None and record.name == "django_plaxqueue"
    about_jobs = getattr(record, "job_id", None) or getattr(record, "job_ids", None)
    listed = any(isinstance(each, Sentry) for each in conf.settings().middleware)
    return None if ours and about_jobs and listed else event


sentry_sdk.get_global_scope().add_event_processor(_drop_logged_failures)
