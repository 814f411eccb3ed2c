"""The API object: who may call, how a route is declared, and how errors are answered."""

import inspect
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, NoReturn, TypeVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent
from django.http import HttpRequest, HttpResponse
from django.views.decorators.debug import sensitive_variables
from ninja import NinjaAPI
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.security import HttpBearer

from django_plaxqueue import Queue, __version__, acting_as
from django_plaxqueue.client import tokens
from django_plaxqueue.client.primitive import Primitive
from django_plaxqueue.errors import BodyTooLarge, Forbidden, InvalidArgument, PlaxQueueError, Unauthorized
from django_plaxqueue.remote import outputs
from django_plaxqueue.remote.access import Access
from django_plaxqueue.remote.inputs import Name
from django_plaxqueue.store.db.connections import is_outage, recovering
from django_plaxqueue.values import bodies

View = TypeVar("View", bound=Callable[..., Any])

PRIMITIVE = "primitives/{primitive}"
QUEUE = PRIMITIVE + "/queues/{queue}"
#: The statuses that any route may answer with.
COMMON_ERRORS = (400, 401, 403, 404, 413, 503)


@dataclass(slots=True)
class Call:
    """One authenticated request, and what its path names."""

    token: tokens.TokenRecord
    secret: str = field(repr=False)
    access: Access
    path: dict[str, Any]

    @property
    def primitive(self) -> Primitive:
        return self.access.primitive(self.path["primitive"])

    @property
    def queue(self) -> Queue:
        return self.primitive.queue(self.path["queue"])

    @property
    def actor(self) -> str:
        return f"token {self.token.name} #{self.token.id}"

    def run(self, function: Callable[..., object], arguments: dict[str, Any]) -> object:
        with acting_as(self.actor), recovering():
            return function(self, **arguments)


class Bearer(HttpBearer):
    def __init__(self, scope: str) -> None:
        super().__init__()
        self.scope = scope

    @sensitive_variables()
    def __call__(self, request: HttpRequest) -> Call:
        scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("Send a token in the header 'Authorization: Bearer <token>'.")
        call = self.authenticate(request, secret.strip())
        _read_body(request)
        return call

    def authenticate(self, request: HttpRequest, token: str) -> Call:
        path = request.resolver_match.kwargs  # type: ignore[union-attr]
        with recovering():
            record = tokens.authenticate(token, using=path.get("using"))
        if self.scope not in record.scopes:
            raise Forbidden(f"This needs a token with the scope {self.scope}.")
        return Call(record, token, Access(record.group, record.topics, path.get("using")), path)


def _read_body(request: HttpRequest) -> None:
    try:
        body = request.body
    except RequestDataTooBig:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        raise BodyTooLarge(f"A request is at most {limit} bytes. Send smaller batches.") from None
    # Django reads no chunked body under WSGI, and a lost body must not pass for the defaults.
    if not body and "HTTP_TRANSFER_ENCODING" in request.META and "wsgi.input" in request.META:
        raise InvalidArgument("This server cannot read a chunked request. Send a Content-Length header.")


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        return json.loads(request.body, parse_constant=_refuse_constant)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"pass null or text in place of {name}")


api = NinjaAPI(
    title="django-plaxqueue",
    version=__version__,
    description="Durable job queues. A token sees the primitives of its own group, by name or by id.",
    urls_namespace="plaxqueue",
    openapi_url=None,
    docs_url=None,
    parser=StrictParser(),
)


def respond(result: object, status: int = 200) -> HttpResponse:
    headers = {"Content-Type": "application/json", "Cache-Control": "no-store"}
    if status == Unauthorized.status:
        headers["WWW-Authenticate"] = "Bearer"
    content = f"{outputs.to_json(outputs.Empty() if result is None else result)}\n".encode()
    headers["Content-Length"] = str(len(content))
    return HttpResponse(content, status=status, headers=headers)


def refuse(error: PlaxQueueError) -> HttpResponse:
    return respond(outputs.failure(error), error.status)


class Later(HttpResponse):
    """A placeholder response for slow work, which urls.py then awaits outside the shared threads."""

    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        super().__init__()
        self.work = work


def route(
    method: str,
    path: str,
    scope: str,
    returns: Any = outputs.Empty,
    *errors: int,
    slow: bool = False,
    **options: Any,
) -> Callable[[View], View]:
    """Declare a function of a Call as a route. `returns` and `errors` only describe its answers.

    Validating each answer would cost more than the queue does. A `slow` route, whose time grows with
    the number of jobs, runs on its request's own thread and connection.
    """

    def register(function: View) -> View:
        named = [name for name in ("primitive", "queue") if f"{{{name}}}" in path]

        @wraps(function)
        def view(request: Any, **arguments: Any) -> HttpResponse:
            for name in named:
                del arguments[name]
            run = partial(request.auth.run, function, arguments)
            result = Later(sync_to_async(run)) if slow else run()
            return result if isinstance(result, HttpResponse) else respond(result)

        # Ninja reads the parameters from the signature.
        keyword = inspect.Parameter.KEYWORD_ONLY
        own = list(inspect.signature(function).parameters.values())[1:]
        view.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, keyword, annotation=Name) for name in named]
            + [parameter.replace(kind=keyword) for parameter in own]
        )
        api.api_operation(
            [method],
            path,
            auth=Bearer(scope),
            response={200: returns, **dict.fromkeys(sorted({*COMMON_ERRORS, *errors}), outputs.Error)},
            operation_id=function.__name__,
            description=f"{inspect.getdoc(function)}\n\nNeeds the scope `{scope}`.",
            tags=[function.__module__.rpartition(".")[2]],
            **options,
        )(view)
        return function

    return register


@api.exception_handler(HttpError)
@api.exception_handler(ValidationError)
@api.exception_handler(Exception)
def _answer(request: HttpRequest, error: Exception) -> HttpResponse:
    match error:
        case PlaxQueueError():
            return refuse(error)
        case ValidationError():
            # Drop what precedes the field's name in `loc`: "query" or "path", or "body" and the parameter.
            located = (e | {"loc": e["loc"][2 if e["loc"][0] == "body" else 1 :]} for e in error.errors)
            return refuse(outputs.invalid(located))
        case HttpError(__cause__=RecursionError()):
            return refuse(InvalidArgument(f"A body is nested more than {bodies.MAX_DEPTH} levels deep."))
        case HttpError():
            return refuse(InvalidArgument(f"The request is not valid JSON: {error.__cause__}."))
        case TooManyFieldsSent():
            return refuse(InvalidArgument("The query string has too many parameters."))
        case _ if is_outage(error):
            return refuse(outputs.unavailable(error))
    raise error
