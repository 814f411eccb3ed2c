"""Durable job queues in a Django site's own PostgreSQL."""

from django_plaxqueue.client.job import ReceivedJob as ReceivedJob
from django_plaxqueue.client.queue import Queue as Queue
from django_plaxqueue.client.queue import get_queue as get_queue
from django_plaxqueue.store.statements import acting_as as acting_as
from django_plaxqueue.values.messages import Message as Message
from django_plaxqueue.values.records import Record as Record

__version__ = "0.1.0"
