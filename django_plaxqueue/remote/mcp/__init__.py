"""An MCP server on standard input and output."""

from django_plaxqueue.remote import require_extra

require_extra("mcp", "mcp")

from django_plaxqueue.remote.mcp.server import serve as serve  # noqa: E402
