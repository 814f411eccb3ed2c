"""What HTTP and MCP callers may pass.

These models check shapes and describe the fields. The client checks the values, so the rules and
their messages are the same as in Python.
"""

from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    create_model,
    model_validator,
)

from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.remote.outputs import MAX_PROBLEMS
from django_plaxqueue.values import durations, scalars
from django_plaxqueue.values.messages import OPTIONS, PUBLISH_OPTIONS, Option

#: In seconds, and under the 30 after which many servers and proxies give up on a request.
MAX_WAIT = 20


def _described(kind: Any, **schema: Any) -> Any:
    return WithJsonSchema({"type": kind, **schema})


def _time(value: object) -> object:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def _milliseconds(value: object) -> object:
    """In JSON a number is milliseconds. The client, which takes no bare number, refuses any other value."""
    if type(value) in (int, float) and 0 < value <= durations.LONGEST * 1000:  # type: ignore[operator]
        return f"{value:f}ms"
    return value


def _lease(value: object) -> object:
    if type(value) in (int, float) and 0 < value < 1000:  # type: ignore[operator]
        raise ValueError(f"{value} would be milliseconds. Write '{value}s', or '{value}ms' if you mean that")
    return value


_UNITS = r"^([0-9]+(\.[0-9]+)? ?[a-z]+ ?)+$"
Name = Annotated[str, _described("string", pattern=r"^[A-Za-z0-9_-]{1,80}$")]
Duration = Annotated[
    Any, BeforeValidator(_milliseconds), _described(["string", "number"], pattern=_UNITS, minimum=0)
]
OptionalDuration = Annotated[
    Any, BeforeValidator(_milliseconds), _described(["string", "number", "null"], pattern=_UNITS, minimum=0)
]
Lease = Annotated[Duration, BeforeValidator(_lease)]
Deadline = Annotated[Any, BeforeValidator(_milliseconds), _described(["string", "number", "null"], minimum=1)]
DurationWithUnit = Annotated[str, _described("string", pattern=_UNITS)]
Key = Annotated[Any, _described(["string", "integer", "null"], minLength=1, maxLength=scalars.MAX_KEY)]
Status = Annotated[str, _described("string", enum=list(scalars.LISTED_STATUSES))]
Finished = Annotated[str, _described("string", enum=list(scalars.FINISHED_STATUSES))]
#: A job's number, or the id of a task's result.
_JOB_ID = r"^[0-9]{1,19}(-[0-9a-f]{32})?$"
JobId = Annotated[Any, _described(["integer", "string"], minimum=0, pattern=_JOB_ID)]
JobIdInUrl = Annotated[str, _described("string", pattern=_JOB_ID)]
Positive = Annotated[int, _described("integer", minimum=1, maximum=scalars.MAX_INT)]
Size = Annotated[int, _described("integer", minimum=1, maximum=scalars.MAX_BATCH)]
Time = Annotated[datetime, BeforeValidator(_time)]


class Input(BaseModel):
    # A misspelt option must not pass for its default, nor "5" or true for a number.
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _keep_few_unknown_fields(cls, data: Any) -> Any:
        """Pydantic builds an error for each one, which for a large request takes seconds."""
        if not isinstance(data, dict) or len(data) <= MAX_PROBLEMS:
            return data
        known = cls.model_fields
        unknown = islice((name for name in data if name not in known), MAX_PROBLEMS)
        return {name: data[name] for name in (*known, *unknown) if name in data}

    def given(self) -> dict[str, Any]:
        """The fields that the caller passed, for calls where null differs from leaving one out."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class Body(Input):
    body: Any
    """Any JSON value. It is delivered exactly as given."""


#: For each kind of option, its type and how to write it in JSON.
_KINDS: dict[str, tuple[Any, str]] = {
    "duration": (OptionalDuration, " Text such as '30s', '5m' or '1h30m', or milliseconds."),
    "time": (Time | None, " ISO 8601, with an offset."),
    "deadline": (Deadline, " Text such as '10m', milliseconds, or an ISO 8601 time with an offset."),
    "key": (Key, ""),
    "object": (dict[str, Any] | None, ""),
}


def _field(option: Option) -> Any:
    if option.kind == "integer":
        whole: Any = Annotated[int, _described("integer", minimum=option.bounds[0], maximum=option.bounds[1])]
        annotation, hint = (whole | None, " null is no limit.") if option.nullable else (whole, "")
    else:
        annotation, hint = _KINDS[option.kind]
    return annotation, Field(option.default, description=option.help + hint)


if TYPE_CHECKING:
    Publish = Body
    Send = Body
else:
    Publish = create_model(
        "Publish", __base__=Body, **{name: _field(OPTIONS[name]) for name in PUBLISH_OPTIONS}
    )
    Send = create_model("Send", __base__=Body, **{name: _field(option) for name, option in OPTIONS.items()})


class Take(Input):
    max: Size = 1
    """The most jobs to return. A receive is bound by the site's MAX_RECEIVE, by default 10."""
    wait: Duration = 0
    """How long to wait for a job if there is none: text such as '10s', or milliseconds. At most 20s."""

    def checked_wait(self) -> timedelta:
        seconds = durations.seconds(self.wait, "wait")
        if seconds > MAX_WAIT:
            raise InvalidArgument(f"wait is at most {MAX_WAIT}s. To wait longer, ask again.")
        return timedelta(seconds=seconds)


class Receive(Take):
    lease: Lease = "30s"
    """How long the jobs are yours. One that is not settled by then is delivered again."""


class AckOptions(Input):
    result: Any = None
    """Any JSON value, kept with the job."""


class RetryOptions(Input):
    delay: OptionalDuration = None
    """When to deliver the job again, such as '5m'. By default a backoff that doubles, up to an hour."""
    error: str | None = None
    """What went wrong. The next consumer sees it as last_error."""


class DeadLetterOptions(Input):
    error: str
    """Why the job cannot be done, for whoever will look into it."""


class HeartbeatOptions(Input):
    extend: Annotated[OptionalDuration, BeforeValidator(_lease)] = None
    """End the lease this long from now, such as '10m'. By default its first length."""


class Paging(Input):
    limit: Annotated[Size, Field(strict=False)] = 50
    """The most entries in the page."""
    after: str | None = None
    """The `next` of the page before."""


class JobListing(Paging):
    status: Status | None = None
    """Only jobs of this status. Ready ones include the delayed, and the workflows that are waiting."""
    tenant: str | None = None
    """Only this tenant's jobs."""


class OfTenant(Input):
    tenant: Key = None
    """One tenant in place of the whole queue. For limits, '*' is each tenant."""


class TenantInUrl(Input):
    tenant: str | None = None
    """One tenant in place of the whole queue, or '*' for the defaults of each."""


class Hold(OfTenant):
    duration: OptionalDuration = None
    """Release it after this long. Left out, the hold lasts until a release."""


class Configure(OfTenant):
    """A limit that is left out stays as it is, and null lifts it."""

    max_in_flight: Positive | None = None
    """The most jobs that are leased at once."""
    rate: str | None = Field(None, examples=["100/1m"])
    """The most deliveries in a span of time, such as '100/1m'."""
    reset: bool = False
    """First go back to the default limits."""
