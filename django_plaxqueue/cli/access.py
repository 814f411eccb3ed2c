"""plaxqueue token ... and mcp"""

from argparse import Namespace

from django_plaxqueue.cli.console import Console, as_dict
from django_plaxqueue.cli.parsing import ONLY_GROUP, Commands, argument
from django_plaxqueue.client.tokens import DEFAULT_SCOPES, SCOPES, create_token, list_tokens, revoke_token
from django_plaxqueue.errors import NotFound
from django_plaxqueue.values.scalars import DEFAULT_NAME

commands = Commands()
tokens = Commands("token", "Create, list and revoke the tokens of the HTTP API.")

REACH = (
    argument("--group", default=DEFAULT_NAME, help="the one group that it can reach (default: %(default)s)"),
    argument("--topic", action="append", default=[], help="a topic that it may use; repeat it for more"),
)


@tokens.add(
    "create",
    argument("name", nargs="?", help="what the audit log calls it (default: the group's name)"),
    *REACH,
    argument(
        "--scope",
        action="append",
        choices=SCOPES,
        help=f"what it may do; repeat it for more (default: {', '.join(DEFAULT_SCOPES)})",
    ),
    argument("--expires-in", metavar="DURATION", help="such as 90d (default: never)"),
)
def create(console: Console, options: Namespace) -> None:
    """Make a token, and print its secret. That is never shown again."""
    token, secret = create_token(
        options.name,
        group=options.group,
        scopes=options.scope or DEFAULT_SCOPES,
        topics=options.topic,
        expires_in=options.expires_in,
        using=options.database,
    )
    console.result(as_dict(token) | {"token": secret}, secret)


@tokens.add("list", ONLY_GROUP)
def list_(console: Console, options: Namespace) -> None:
    """List tokens, without their secrets."""
    found = list_tokens(options.group, using=options.database)
    console.table(found, "id name group status scopes topics created_at expires_at", "No tokens.")


@tokens.add("revoke", argument("id", type=int, help="an id that `token list` shows"), ONLY_GROUP)
def revoke(console: Console, options: Namespace) -> None:
    """Refuse a token from now on."""
    group, using = options.group, options.database
    if group is not None and all(token.id != options.id for token in list_tokens(group, using=using)):
        raise NotFound(f"Group {group!r} has no token {options.id}.")
    revoke_token(options.id, using=using)
    console.result({"revoked": options.id}, f"Revoked token {options.id}.")


@commands.add(
    "mcp", *REACH, argument("--manage", action="store_true", help="also serve tools for holds and limits")
)
def mcp(console: Console, options: Namespace) -> None:
    """Serve MCP tools for one group, on standard input and output."""
    from django_plaxqueue.remote.mcp import serve  # It needs an optional package.

    serve(options.group, options.topic, options.database, manage=options.manage)
