"""Serving the tools.

The SDK's low-level server is used because its high-level one parses text that looks like JSON,
which would turn the body "[1]" into a list.
"""

import asyncio
import json
from collections.abc import Iterable
from typing import Any

from asgiref.sync import sync_to_async
from django.db import Error, connections
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from pydantic import ValidationError

from django_plaxqueue import __version__, acting_as
from django_plaxqueue.client.tokens import topic_names
from django_plaxqueue.errors import PlaxQueueError
from django_plaxqueue.remote import outputs
from django_plaxqueue.remote.access import Access
from django_plaxqueue.remote.mcp import limits  # noqa: F401  (it adds to TOOLS)
from django_plaxqueue.remote.mcp.tools import TOOLS, Entry
from django_plaxqueue.store.db.connections import is_outage
from django_plaxqueue.values import scalars

INSTRUCTIONS = (
    "Durable job queues. To hand work to others, use queue_send. To do work, call queue_receive, "
    "do the job, then settle it with queue_ack, queue_retry or queue_dead_letter. "
    "A job that is not settled is delivered again."
)
#: By error code.
NEXT_STEPS = {
    "invalid_argument": "Correct the arguments and call again.",
    "not_found": "Look up what exists with primitive_list, queue_list or queue_jobs.",
    "already_exists": "The same work is queued already, so leave this job as it is.",
    "receipt_mismatch": "Check queue and lease_token. If they are right, the job is not yours: drop it.",
    "lease_expired": "Drop this job: it is no longer yours. Next time call queue_heartbeat in good time.",
    "body_too_large": "Send a reference to the data, and not the data.",
    "paused": "Try again later, or ask the site's operator to resume the primitive.",
    "forbidden": "Use a topic that primitive_list names.",
}


def serve(group: str, topics: Iterable[str] = (), using: str | None = None, *, manage: bool = False) -> None:
    """Answer on standard input and output until the input ends. `manage` adds the tools of limits.py."""
    tools = {name: entry for name, entry in TOOLS.items() if manage or not entry.manages}
    asyncio.run(_serve(Access(scalars.name(group, "group"), topic_names(topics), using), tools))


async def _serve(access: Access, tools: dict[str, Entry]) -> None:
    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[entry.description for entry in tools.values()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in tools:
            raise MCPError(types.INVALID_PARAMS, f"There is no such tool. Use one of {', '.join(tools)}.")
        call = asyncio.ensure_future(_call(access, tools[params.name], params.arguments or {}))
        try:
            return await asyncio.shield(call)
        finally:
            # Cancel it once. The SDK would do so at every await, which stops a receive from giving jobs back.
            call.cancel()

    server: Server[Any] = Server(
        "django-plaxqueue",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


async def _call(access: Access, entry: Entry, arguments: dict[str, Any]) -> types.CallToolResult:
    try:
        with acting_as(f"mcp {access.group}"):
            return _result(await entry.run(access, entry.arguments.model_validate(arguments)))
    except ValidationError as error:
        return _refusal(outputs.invalid(error.errors(include_input=False)))
    except PlaxQueueError as error:
        return _refusal(error)
    except Error as error:
        if not is_outage(error):
            raise
        return _refusal(outputs.unavailable(error))
    finally:
        # An agent's server is idle nearly all of the time, and a site may have many.
        await sync_to_async(connections.close_all)()


def _refusal(error: PlaxQueueError) -> types.CallToolResult:
    failure = outputs.failure(error)
    failure.message = f"{failure.message} {NEXT_STEPS.get(error.code, '')}".rstrip()
    return _result(failure, is_error=True)


def _result(value: object, is_error: bool = False) -> types.CallToolResult:
    text = outputs.to_json(value)
    content = types.TextContent(type="text", text=text)
    return types.CallToolResult(content=[content], structured_content=json.loads(text), is_error=is_error)
