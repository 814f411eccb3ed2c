"""Django's Tasks framework, over the same jobs and the same worker."""

from django_plaxqueue.backend.enqueuing import PlaxQueueBackend as PlaxQueueBackend
