"""plaxqueue queues, hold, release, limits and tenants"""

from argparse import SUPPRESS, Namespace

from django_plaxqueue.cli.console import Console, as_dict, as_text
from django_plaxqueue.cli.parsing import PRIMITIVE, QUEUE, Commands, argument, primitive_of, queue_of
from django_plaxqueue.cli.sending import whole_or_none
from django_plaxqueue.store.queries.tenant_backlogs import backlogs
from django_plaxqueue.values import scalars
from django_plaxqueue.values.limits import NAMES

commands = Commands()

TENANT = argument("--tenant", help="one tenant, in place of the whole queue")


def _named(options: Namespace) -> str:
    return f"{options.queue}, for tenant {options.tenant}," if options.tenant else str(options.queue)


@commands.add("queues", *PRIMITIVE)
def queues(console: Console, options: Namespace) -> None:
    """Count each queue's jobs.

    The delayed ones, and workflows that wait, are counted among the ready ones too.
    """
    primitive = primitive_of(options)
    found = primitive.queues()
    waiting = "waiting" if any(each.waiting for each in found) else ""
    columns = f"queue ready delayed {waiting} leased done dead oldest_ready_at held"
    console.table(found, columns, "No queues.")
    if primitive.paused:
        console.note(f"{primitive.full_name} is paused.")


@commands.add(
    "hold", *QUEUE, TENANT, argument("--for", dest="duration", help="release it after this long, such as 10m")
)
def hold(console: Console, options: Namespace) -> None:
    """Stop a queue's deliveries. Sends are still accepted."""
    queue = queue_of(options)
    queue.hold(options.duration, tenant=options.tenant)
    now = queue.settings(tenant=options.tenant)
    until = as_text(now.held_until or ("it is released" if now.held else "now"))
    console.result(now, f"{_named(options)} is on hold until {until}.")


@commands.add("release", *QUEUE, TENANT)
def release(console: Console, options: Namespace) -> None:
    """End a hold."""
    queue = queue_of(options)
    queue.release(tenant=options.tenant)
    console.result(queue.settings(tenant=options.tenant), f"Released {_named(options).removesuffix(',')}.")


@commands.add(
    "limits",
    *QUEUE,
    argument("--tenant", help="one tenant in place of the whole queue, or '*' for each tenant"),
    argument(
        "--max-in-flight", type=whole_or_none, default=SUPPRESS, metavar="N", help="jobs at once, or 'none'"
    ),
    argument(
        "--rate",
        type=lambda text: None if text.lower() == "none" else text,
        default=SUPPRESS,
        help="such as 100/1m, or 'none'",
    ),
    argument("--reset", action="store_true", help="go back to the limits in settings"),
)
def limits(console: Console, options: Namespace) -> None:
    """Show a queue's hold and limits, or change the limits."""
    queue = queue_of(options)
    changes = {name: getattr(options, name) for name in NAMES if name in options}
    if changes or options.reset:
        queue.configure(**changes, tenant=options.tenant, reset=options.reset)
    console.details(queue.settings(tenant=options.tenant))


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
