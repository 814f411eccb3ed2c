"""The routes as Django views, which are async under ASGI and sync under WSGI.

An async view alone would cost each WSGI request an event loop, and a sync one would cost each ASGI
request a connection. So each route has both, and a path converter picks one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.urls import URLPattern, include, path, re_path
from django.views.decorators.csrf import csrf_exempt

from django_plaxqueue.client.twins import shared
from django_plaxqueue.errors import NotFound
from django_plaxqueue.remote.http import converters, jobs, managing, metrics, primitives  # noqa: F401
from django_plaxqueue.remote.http.api import Later, api, refuse, respond
from django_plaxqueue.remote.outputs import Error
from django_plaxqueue.store.db.connections import open_connections

View = Callable[..., Any]

_ROUTES = [each for each in api.urls[0] if isinstance(each, URLPattern) and each.name != "api-root"]


def _sync_view(plain: View) -> View:
    def view(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        response = _answer(plain, request, kwargs)
        return async_to_sync(_finish)(request, response) if isinstance(response, Later) else response

    return view


def _async_view(plain: View) -> View:
    async def view(request: HttpRequest, asgi: str, **kwargs: Any) -> HttpResponse:
        response = await shared(partial(_answer, plain, request, kwargs))
        if not isinstance(response, Later):
            return response
        await _close_unused_connections()
        return await _finish(request, response)

    return view


@sync_to_async
def _close_unused_connections() -> None:
    """Middleware may have opened one, which a long-poll would hold for its whole wait."""
    for connection in open_connections():
        if not connection.in_atomic_block:
            connection.close()


def _exempt(view: View) -> View:
    """The token is the only credential, and the client commits its own work."""
    for alias in settings.DATABASES:
        view = non_atomic_requests(using=alias)(view)
    return login_not_required(csrf_exempt(view))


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


def openapi(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    return JsonResponse(api.get_openapi_schema(path_prefix=request.path.removesuffix("openapi.json")))


def unknown(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    return refuse(NotFound("There is no such route. They are all listed in openapi.json."))


def _patterns(make_view: Callable[[View], View]) -> list[URLPattern]:
    return [
        *(path(str(each.pattern), _exempt(make_view(each.callback)), name=each.name) for each in _ROUTES),
        path("openapi.json", _exempt(make_view(openapi)), name="openapi"),
        # Only below primitives/, so that a site can have paths of its own under the same prefix.
        re_path(r"^primitives/", _exempt(make_view(unknown))),
    ]


urlpatterns = [path("<plaxqueue_asgi:asgi>", include(_patterns(_async_view))), *_patterns(_sync_view)]
