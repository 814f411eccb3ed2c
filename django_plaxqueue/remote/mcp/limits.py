"""The tools for holds and limits. They could undo an operator's, so only `mcp --manage` serves them."""

from django_plaxqueue.remote import inputs
from django_plaxqueue.remote.access import Access
from django_plaxqueue.remote.mcp.tools import InQueue, tool
from django_plaxqueue.store.jobs.limits import QueueSettings


class OfTenant(inputs.OfTenant, InQueue):
    pass


class Hold(inputs.Hold, OfTenant):
    pass


class Configure(inputs.Configure, OfTenant):
    pass


@tool("Look at a hold and limits", reads=True, manages=True)
def queue_settings(access: Access, given: OfTenant) -> QueueSettings:
    """Show the hold and the limits that are in force on a queue, or on one of its tenants."""
    return given.find_queue(access).settings(tenant=given.tenant)


@tool("Hold deliveries", manages=True)
def queue_hold(access: Access, given: Hold) -> QueueSettings:
    """Stop delivering a queue's jobs, or one tenant's. Sends are still accepted, and running jobs finish."""
    given.find_queue(access).hold(given.duration, tenant=given.tenant)
    return queue_settings(access, given)


@tool("End a hold", destroys=True, manages=True, idempotent_hint=True)
def queue_release(access: Access, given: OfTenant) -> QueueSettings:
    """End the hold on a queue, or on one tenant, whoever placed it."""
    given.find_queue(access).release(tenant=given.tenant)
    return queue_settings(access, given)


@tool("Change limits", destroys=True, manages=True, idempotent_hint=True)
def queue_configure(access: Access, given: Configure) -> QueueSettings:
    """Limit how many jobs are delivered at once, or in a span of time, for a queue or for its tenants.

    A limit that is left out stays as it is, and null lifts it.
    """
    changes = {name: value for name, value in given.given().items() if name in inputs.Configure.model_fields}
    given.find_queue(access).configure(**changes)
    return queue_settings(access, given)
