"""The HTTP API and the metrics."""

from django_plaxqueue.remote import require_extra

require_extra("http", "ninja")
