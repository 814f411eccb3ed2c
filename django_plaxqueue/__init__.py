"""Durable job queues in a Django site's own PostgreSQL."""

from django_plaxqueue.client.audit import aaudit_entries as aaudit_entries
from django_plaxqueue.client.audit import audit_entries as audit_entries
from django_plaxqueue.client.declarations import schedule as schedule
from django_plaxqueue.client.events import asend_event as asend_event
from django_plaxqueue.client.events import send_event as send_event
from django_plaxqueue.client.job import ReceivedJob as ReceivedJob
from django_plaxqueue.client.primitive import Primitive as Primitive
from django_plaxqueue.client.primitive import acreate_primitive as acreate_primitive
from django_plaxqueue.client.primitive import aget_primitive as aget_primitive
from django_plaxqueue.client.primitive import alist_primitives as alist_primitives
from django_plaxqueue.client.primitive import create_primitive as create_primitive
from django_plaxqueue.client.primitive import get_primitive as get_primitive
from django_plaxqueue.client.primitive import list_primitives as list_primitives
from django_plaxqueue.client.queue import Queue as Queue
from django_plaxqueue.client.queue import get_queue as get_queue
from django_plaxqueue.client.saved_schedules import adelete_schedule as adelete_schedule
from django_plaxqueue.client.saved_schedules import asave_schedule as asave_schedule
from django_plaxqueue.client.saved_schedules import delete_schedule as delete_schedule
from django_plaxqueue.client.saved_schedules import save_schedule as save_schedule
from django_plaxqueue.client.schedules import alist_schedules as alist_schedules
from django_plaxqueue.client.schedules import apause_schedule as apause_schedule
from django_plaxqueue.client.schedules import aresume_schedule as aresume_schedule
from django_plaxqueue.client.schedules import arun_schedule as arun_schedule
from django_plaxqueue.client.schedules import list_schedules as list_schedules
from django_plaxqueue.client.schedules import pause_schedule as pause_schedule
from django_plaxqueue.client.schedules import resume_schedule as resume_schedule
from django_plaxqueue.client.schedules import run_schedule as run_schedule
from django_plaxqueue.store.statements import acting_as as acting_as
from django_plaxqueue.task_tools import aenqueue_many as aenqueue_many
from django_plaxqueue.task_tools import enqueue_many as enqueue_many
from django_plaxqueue.task_tools import task_options as task_options
from django_plaxqueue.task_waiting import await_result as await_result
from django_plaxqueue.task_waiting import wait_result as wait_result
from django_plaxqueue.values.job_options import job_options as job_options
from django_plaxqueue.values.messages import Message as Message
from django_plaxqueue.values.records import Record as Record
from django_plaxqueue.version import VERSION
from django_plaxqueue.worker.drain import adrain as adrain
from django_plaxqueue.worker.drain import drain as drain
from django_plaxqueue.worker.handlers import handler as handler
from django_plaxqueue.worker.job import current_job as current_job

__version__ = VERSION
