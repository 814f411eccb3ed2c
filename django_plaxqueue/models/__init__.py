"""The tables. Only the store writes to them."""

from django_plaxqueue.models.archived_job import ArchivedJob as ArchivedJob
from django_plaxqueue.models.audit_entry import AuditEntry as AuditEntry
from django_plaxqueue.models.death import Death as Death
from django_plaxqueue.models.job import Job as Job
from django_plaxqueue.models.key_check import KeyCheck as KeyCheck
from django_plaxqueue.models.primitive import Primitive as Primitive
from django_plaxqueue.models.queue_state import QueueState as QueueState
from django_plaxqueue.models.revoked_lease import RevokedLease as RevokedLease
from django_plaxqueue.models.rollup import Rollup as Rollup
from django_plaxqueue.models.sample import Sample as Sample
from django_plaxqueue.models.schedule import Schedule as Schedule
from django_plaxqueue.models.schedule import ScheduleSet as ScheduleSet
from django_plaxqueue.models.screens import DeadLetter as DeadLetter
from django_plaxqueue.models.screens import Overview as Overview
from django_plaxqueue.models.snapshot import Snapshot as Snapshot
from django_plaxqueue.models.snapshot import SnapshotJob as SnapshotJob
from django_plaxqueue.models.step import SnapshotStep as SnapshotStep
from django_plaxqueue.models.step import Step as Step
from django_plaxqueue.models.subscription import Subscription as Subscription
from django_plaxqueue.models.tenants import TenantRate as TenantRate
from django_plaxqueue.models.tenants import TenantState as TenantState
from django_plaxqueue.models.tenants import Turn as Turn
from django_plaxqueue.models.token import Token as Token
from django_plaxqueue.models.wait_check import WaitCheck as WaitCheck
from django_plaxqueue.models.worker import Worker as Worker
