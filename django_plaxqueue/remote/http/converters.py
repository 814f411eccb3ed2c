"""Telling ASGI from WSGI while a path is resolved."""

import asyncio

from django.urls import register_converter


class UnderAsgi:
    """A path converter that matches the empty string, but only in an event loop."""

    regex = ""

    def to_python(self, value: str) -> str:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise ValueError from None
        return value

    def to_url(self, value: str) -> str:
        return value


register_converter(UnderAsgi, "plaxqueue_asgi")
