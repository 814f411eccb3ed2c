"""Tenants: the customers that share a queue."""

from contextvars import ContextVar

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.values import scalars

#: In place of a tenant's name, it sets the limits that apply to each tenant. No job can have it.
EACH = "*"

#: The tenant of the job that is running. Jobs that it sends get the same, unless they name another.
inherited: ContextVar[str | None] = ContextVar("plaxqueue_tenant", default=None)


def name(value: object, *, or_each: bool = False) -> str:
    tenant = scalars.key(value, "tenant")
    if tenant == EACH and not or_each:
        raise InvalidArgument(
            f"{EACH!r} is not a tenant. It stands for each one in configure() and settings()."
        )
    return tenant
