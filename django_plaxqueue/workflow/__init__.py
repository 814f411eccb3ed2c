"""Steps, children, sleeps and events, for any task or handler.

A workflow's function runs again from its top after each wait or failure. What has finished is then
answered from storage. Start reading at context.py.
"""

from django_plaxqueue.values.workflows import Call as Call
from django_plaxqueue.values.workflows import ChildFailed as ChildFailed
from django_plaxqueue.values.workflows import ChildFailure as ChildFailure
from django_plaxqueue.values.workflows import Suspended as Suspended
from django_plaxqueue.workflow.children import agather as agather
from django_plaxqueue.workflow.children import arun as arun
from django_plaxqueue.workflow.children import call as call
from django_plaxqueue.workflow.children import gather as gather
from django_plaxqueue.workflow.children import run as run
from django_plaxqueue.workflow.iteration import aeach as aeach
from django_plaxqueue.workflow.iteration import each as each
from django_plaxqueue.workflow.steps import aatomic_step as aatomic_step
from django_plaxqueue.workflow.steps import astep as astep
from django_plaxqueue.workflow.steps import atomic_step as atomic_step
from django_plaxqueue.workflow.steps import step as step
from django_plaxqueue.workflow.waits import asleep as asleep
from django_plaxqueue.workflow.waits import await_event as await_event
from django_plaxqueue.workflow.waits import sleep as sleep
from django_plaxqueue.workflow.waits import wait_event as wait_event
