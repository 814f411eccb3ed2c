from tests.client.conftest import live, queue, reconnect, session  # noqa: F401
