"""The HTTP API. A site turns it on with path("queues/", include("django_plaxqueue.urls"))."""

from django_plaxqueue.remote.http.urls import urlpatterns as urlpatterns

app_name = "plaxqueue"
