"""The URLs of the servers that these tests start, and middleware that sites have."""

from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import MiddlewareNotUsed
from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import include, path
from django.utils.deprecation import MiddlewareMixin

from django_plaxqueue.remote import inputs
from django_plaxqueue.store.db import listener


@login_not_required
@transaction.non_atomic_requests
@transaction.non_atomic_requests(using="other")
def waiting(request):
    """How many receives are waiting in this process."""
    with (default := listener.listener_for("default")).lock:
        return JsonResponse(sum(map(len, default.watches.values())), safe=False)


urlpatterns = [
    path("waiting", waiting),
    path("queues/", include("django_plaxqueue.urls")),
    path("other/", include("django_plaxqueue.urls", namespace="other"), {"using": "other"}),
]


def long_waits(get_response):
    """A busy machine may need more than the usual limit just to start a thousand waits."""
    inputs.MAX_WAIT = 150
    raise MiddlewareNotUsed


def sync_only(get_response):
    return lambda request: get_response(request)


class Querying(MiddlewareMixin):
    def process_request(self, request):
        if "X-Query" in request.headers:
            connection.ensure_connection()
