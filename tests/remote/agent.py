from contextlib import contextmanager

import jsonschema
from anyio.from_thread import start_blocking_portal
from mcp import Client, stdio_client

from tests.remote.servers import compact


class Agent:
    """The async client, for sync tests. It checks each result against the tool's output schema."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client
        self.tools = portal.call(client.list_tools).tools

    def call(self, tool, arguments, fails):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert result.is_error == fails, result.content
        assert compact(result.structured_content) == result.content[0].text
        # Version 1 of the TypeScript client checks a failure against the schema too.
        [described] = (each for each in self.tools if each.name == tool)
        jsonschema.validate(result.structured_content, described.output_schema)
        return result.structured_content

    def __call__(self, tool, **arguments):
        return self.call(tool, arguments, fails=False)

    def refusal(self, tool, **arguments):
        return "{code}: {message}".format(**self.call(tool, arguments, fails=True))


@contextmanager
def connected(parameters):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(stdio_client(parameters))) as client,
    ):
        yield Agent(portal, client)
