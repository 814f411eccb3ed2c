from typing import Any
from uuid import UUID

from django.db import models
from django.db.models import Expression, F, Q, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce, Now

from django_plaxqueue.models.base import ExactJSONField, InQueue, ListField, TableQuerySet
from django_plaxqueue.values.messages import DEFAULT_MAX_ATTEMPTS
from django_plaxqueue.values.scalars import DEFAULT_PRIMITIVE, STATUSES

#: Negated, so that the claim index ascends in every column and can be compared by row.
RANK = F("priority") * -1
#: Naming every rank lets one index scan jump over each priority's delayed jobs.
#: The subquery hides the array from the planner, which would weigh each element.
EVERY_RANK = "(SELECT '{" + ",".join(map(str, range(-100, 101))) + "}'::int[])::int[]"
#: What dead letters are grouped by. NULL becomes '', so that an index scan can step from group to group.
CAUSE = [Coalesce(name, Value(""), output_field=models.TextField()) for name in ("task", "error_type")]
TASK = CAUSE[0]
TENANT = Coalesce("tenant", Value(""), output_field=models.TextField())


class AnyOf(models.Lookup):
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        left, left_params = self.process_lhs(compiler, connection)
        right, right_params = self.process_rhs(compiler, connection)
        return f"{left} = ANY({right})", (*left_params, *right_params)


class JobQuerySet(TableQuerySet["Job"]):
    def in_delivery_order(self, ranks: str = EVERY_RANK) -> "JobQuerySet":
        """Ready jobs that are not parked, in the order of delivery."""
        ready = self.filter(AnyOf(RANK, RawSQL(ranks, ())), status="ready", parked=False)
        return ready.order_by(RANK, "run_at", "id")

    def claimable(
        self,
        queue: str | Expression,
        *,
        primitive_id: UUID | Expression = DEFAULT_PRIMITIVE,
        tasks: bool | Expression = False,
        ranks: str = EVERY_RANK,
    ) -> "JobQuerySet":
        """The claim: a queue's due jobs in order, locked, without those that others have locked.

        The store embeds it in the statement that leases the rows. Tasks and plain jobs are claimed apart.
        """
        jobs = self.filter(primitive_id=primitive_id, queue=queue, is_task=tasks, run_at__lte=Now())
        jobs = jobs.filter(Q(expires_at__isnull=True) | Q(expires_at__gt=Now()))
        return jobs.in_delivery_order(ranks).select_for_update(skip_locked=True)


class JobFields(InQueue):
    """What a snapshot or a fork copies of a job."""

    status = models.CharField(max_length=6, choices=[(name, name) for name in STATUSES], db_default="ready")
    body = ExactJSONField()
    meta = ExactJSONField(null=True)
    #: In a column of its own, so that no body can pose as a task call.
    task = models.TextField(null=True)
    is_task = models.BooleanField(db_default=False)
    priority = models.SmallIntegerField(db_default=0)
    run_at = models.DateTimeField(db_default=Now())
    #: No attempt starts after this.
    expires_at = models.DateTimeField(null=True)
    slot = models.DateTimeField(null=True)
    #: The random part of a task's result id.
    result_secret = models.TextField(null=True)
    #: The job that this one is a copy of: by a fork, or by a replay from the archive.
    copied_from = models.BigIntegerField(null=True)

    idempotency_key = models.CharField(max_length=200, null=True)
    dedupe_key = models.CharField(max_length=200, null=True)
    concurrency_key = models.CharField(max_length=200, null=True)
    debounce_key = models.CharField(max_length=200, null=True)
    #: How far later sends can put the job off. A requeue clears it, so that they leave the job alone.
    debounce_until = models.DateTimeField(null=True)
    tenant = models.CharField(max_length=200, null=True)
    #: Ready, but waiting for something other than its time, and so out of the claim index.
    parked = models.BooleanField(db_default=False)
    #: What a parked job waits for. NULL is its concurrency key. See store/jobs/parking.py.
    parked_for = models.TextField(null=True)

    #: The name of the step at which a workflow waits.
    waiting_for = models.TextField(null=True)
    #: For a workflow's child: which step of its parent it belongs to, and its place among that step's calls.
    gather_id = models.UUIDField(null=True)
    position = models.IntegerField(null=True)

    attempts = models.IntegerField(db_default=0)
    max_attempts = models.IntegerField(null=True, db_default=DEFAULT_MAX_ATTEMPTS)
    #: How many attempts ended because their lease expired or their process died.
    lost = models.SmallIntegerField(db_default=0)
    #: In seconds: the length of the last lease, or the one that a task asks for.
    lease = models.FloatField(null=True)
    worker = models.TextField(null=True)

    last_error = models.TextField(null=True)
    error_type = models.TextField(null=True)
    errors = models.JSONField(null=True)
    result = ExactJSONField(null=True)
    progress = ExactJSONField(null=True)

    created_at = models.DateTimeField(db_default=Now())
    updated_at = models.DateTimeField(db_default=Now())
    started_at = models.DateTimeField(null=True)
    completed_at = models.DateTimeField(null=True)

    class Meta(InQueue.Meta):
        abstract = True


class Job(JobFields):
    #: The claim's random token. It is set while the job is leased, and only then.
    token = models.TextField(null=True)
    lease_until = models.DateTimeField(null=True)
    #: Tokens whose lease ran out, to tell a late receipt from a forged one.
    lapsed = ListField(of="text", null=True)
    #: Declared again to follow the columns that change. An update within a page then keeps it out of the WAL.
    body = ExactJSONField()

    objects = JobQuerySet.as_manager()  # type: ignore[misc]

    class Meta(JobFields.Meta):
        db_table = "plaxqueue_job"
        default_permissions = ("view",)
        permissions = [
            ("requeue_job", "Can replay jobs"),
            ("discard_job", "Can discard jobs"),
            ("cancel_job", "Can cancel jobs"),
            ("purge_job", "Can purge jobs"),
            ("mend_job", "Can read and mend unredacted bodies"),
            ("export_job", "Can export unredacted bodies"),
        ]
        # All partial: a plain job is in one of these at a time, so a change of state writes one entry.
        indexes = [
            models.Index(
                RANK,
                "primitive_id",
                "queue",
                "is_task",
                "run_at",
                "id",
                condition=Q(status="ready", parked=False),
                name="plaxqueue_job_ready",
            ),
            models.Index(
                fields=["primitive_id", "queue", "concurrency_key", "run_at", "id"],
                condition=Q(parked=True),
                name="plaxqueue_job_parked",
            ),
            # Parked jobs in the order of jobs("ready"). Every id is above 0. Only that listing says so,
            # which keeps the planner from choosing this index to find the jobs of one key.
            models.Index(
                "primitive_id",
                "queue",
                RANK,
                "run_at",
                "id",
                condition=Q(parked=True, id__gt=0),
                name="plaxqueue_job_parked_order",
            ),
            models.Index(
                fields=["primitive_id", "queue", "lease_until"],
                condition=Q(status="leased"),
                name="plaxqueue_job_leased",
            ),
            models.Index(
                fields=["primitive_id", "queue", "completed_at", "id"],
                condition=Q(status="done"),
                name="plaxqueue_job_done",
            ),
            models.Index(
                fields=["primitive_id", "queue", "completed_at", "id"],
                condition=Q(status="dead"),
                name="plaxqueue_job_dead",
            ),
            models.Index(
                fields=["primitive_id", "queue", "expires_at"],
                condition=Q(status="ready", expires_at__isnull=False),
                name="plaxqueue_job_expiring",
            ),
            models.Index(
                fields=["debounce_key", "primitive_id", "queue"],
                condition=Q(debounce_key__isnull=False, completed_at__isnull=True),
                name="plaxqueue_job_debounce_live",
            ),
            models.Index(
                fields=["primitive_id", "queue", "tenant", "is_task", "priority", "run_at", "id"],
                condition=Q(parked_for="tenant"),
                name="plaxqueue_job_tenant",
            ),
            models.Index(
                fields=["primitive_id", "queue", "tenant", "status", "completed_at", "id"],
                condition=Q(tenant__isnull=False, status__in=["done", "dead"]),
                name="plaxqueue_job_tenant_ended",
            ),
            models.Index(
                fields=["gather_id", "status", "position"],
                condition=Q(gather_id__isnull=False),
                name="plaxqueue_job_children",
            ),
            # Dead letters by cause.
            models.Index(
                "primitive_id",
                "queue",
                *CAUSE,
                "completed_at",
                "id",
                condition=Q(status="dead"),
                include=["task", "error_type"],
                name="plaxqueue_job_cause",
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                "idempotency_key",
                "primitive_id",
                "queue",
                TENANT,
                condition=Q(idempotency_key__isnull=False),
                name="plaxqueue_job_idempotency_key",
            ),
            models.UniqueConstraint(
                "dedupe_key",
                "primitive_id",
                "queue",
                TENANT,
                TASK,
                condition=Q(dedupe_key__isnull=False, status__in=["ready", "leased"]),
                name="plaxqueue_job_dedupe_key",
            ),
            # A job that is parked for anything but its key holds that key.
            models.UniqueConstraint(
                fields=["concurrency_key", "primitive_id", "queue"],
                condition=Q(concurrency_key__isnull=False, completed_at__isnull=True)
                & (Q(parked=False) | Q(parked_for__isnull=False)),
                name="plaxqueue_job_key_owner",
            ),
            models.UniqueConstraint(
                "debounce_key",
                "primitive_id",
                "queue",
                TENANT,
                TASK,
                condition=Q(debounce_until__isnull=False, status="ready", started_at__isnull=True),
                name="plaxqueue_job_debounce",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.queue} #{self.pk}"
