"""plaxqueue tenants"""

from argparse import Namespace

from django_plaxqueue.cli.console import Console, as_dict
from django_plaxqueue.cli.parsing import QUEUE, Commands, argument, queue_of
from django_plaxqueue.store.tenant_backlogs import backlogs
from django_plaxqueue.values import scalars

commands = Commands()


@commands.add(
    "tenants",
    *QUEUE,
    argument("--limit", type=int, default=20, metavar="N", help="how many to list, up to 1000 (default: 20)"),
)
def tenants(console: Console, options: Namespace) -> None:
    """List a queue's tenants with the longest backlog, and those on hold."""
    limit = scalars.whole(options.limit, "--limit", 1, scalars.MAX_BATCH)
    rows = [
        {"tenant": each.tenant, "ready": each.ready, "leased": each.leased}
        | {"oldest_wait_seconds": each.oldest_wait and round(each.oldest_wait, 1)}
        | as_dict(each.settings)
        for each in backlogs(queue_of(options)._address(), limit, None)
    ]
    columns = "tenant ready leased oldest_wait_seconds max_in_flight rate held"
    console.table(rows, columns, "No tenant has jobs due.")
