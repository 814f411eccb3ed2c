"""Django's Tasks framework, over the same jobs and the same worker."""

from django_plaxqueue.backend.enqueuing import PlaxQueueBackend as PlaxQueueBackend
from django_plaxqueue.task_tools import aenqueue_many as aenqueue_many
from django_plaxqueue.task_tools import enqueue_many as enqueue_many
from django_plaxqueue.task_tools import task_options as task_options
