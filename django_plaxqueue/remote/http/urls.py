"""The routes as Django views, which are async under ASGI and sync under WSGI."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.urls import ResolverMatch, URLPattern, path, re_path

from django_plaxqueue.client.twins import shared
from django_plaxqueue.errors import NotFound
from django_plaxqueue.remote.http import jobs, managing, metrics, primitives  # noqa: F401
from django_plaxqueue.remote.http.api import Later, api, refuse, respond
from django_plaxqueue.remote.http.threads import sharing_connections
from django_plaxqueue.remote.outputs import Error


class Route(URLPattern):
    """A path with two views.

    An async view alone would cost each WSGI request an event loop, and a sync one would cost each
    ASGI request a connection.
    """

    def __init__(self, plain: URLPattern) -> None:
        answer = partial(_answer, plain.callback)

        def view(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            response = answer(request, kwargs)
            return async_to_sync(_finish)(request, response) if isinstance(response, Later) else response

        async def aview(request: HttpRequest, **kwargs: Any) -> HttpResponse:
            with sharing_connections():
                response = await shared(partial(answer, request, kwargs))
            return await _finish(request, response) if isinstance(response, Later) else response

        for each in (view, aview):
            # The token is the only credential, and the client commits its own work.
            vars(each).update(
                csrf_exempt=True, login_required=False, _non_atomic_requests=set(settings.DATABASES)
            )
        super().__init__(plain.pattern, view, name=plain.name)
        self.async_view = aview

    def resolve(self, path: str) -> ResolverMatch | None:
        match = super().resolve(path)
        if match and _in_event_loop():
            match.func = self.async_view
        return match


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _answer(view: Callable[..., HttpResponse], request: HttpRequest, kwargs: dict[str, Any]) -> HttpResponse:
    response = view(request, **kwargs)
    if isinstance(response, HttpResponseNotAllowed):
        allowed = response["Allow"]
        response = respond(Error("method_not_allowed", f"This path takes {allowed}."), response.status_code)
        response["Allow"] = allowed
    return response


async def _finish(request: HttpRequest, later: Later) -> HttpResponse:
    try:
        return respond(await later.work())
    except Exception as error:
        return api.on_exception(request, error)


def describe(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    return JsonResponse(api.get_openapi_schema(path_prefix=request.path.removesuffix("openapi.json")))


def unknown(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    return refuse(NotFound("There is no such route. They are all listed in openapi.json."))


urlpatterns = [
    Route(plain)
    for plain in (
        *(each for each in api.urls[0] if isinstance(each, URLPattern) and each.name != "api-root"),
        path("openapi.json", describe, name="openapi"),
        # No wider, so that a site can have paths of its own under the same prefix.
        re_path(r"^primitives/", unknown),
    )
]
