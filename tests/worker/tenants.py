"""A site's middleware, which carries a tenant and a trace id from a request to its jobs."""

from contextlib import contextmanager
from contextvars import ContextVar

from django.http import JsonResponse
from django.urls import path

from django_plaxqueue import get_queue

tenant = ContextVar("tenant", default=None)
trace = ContextVar("trace", default=None)


@contextmanager
def holding(variable, value):
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Tenants:
    def on_send(self, meta):
        if tenant.get():
            meta.update(tenant=tenant.get(), trace=trace.get())

    @contextmanager
    def around(self, job):
        # With no `finally`, so that a job which raises leaves its tenant switched on.
        token = tenant.set(job.meta["tenant"]) if "tenant" in job.meta else None
        with holding(trace, job.meta.get("trace")):
            yield
        if token:
            tenant.reset(token)


def order(request, queue):
    with holding(tenant, request.headers["X-Tenant"]), holding(trace, request.headers["Traceparent"]):
        return JsonResponse({"id": get_queue(queue).send(["look"]).id})


urlpatterns = [path("order/<queue>/", order)]
