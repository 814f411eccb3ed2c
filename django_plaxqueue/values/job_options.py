"""job_options(): options for every job that is sent inside a block."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django_plaxqueue.values import bodies, messages, scalars, tenants
from django_plaxqueue.values.messages import Message

#: The options that a block can set: those whose default is None. With any other, a send that passes
#: the default could not be told from one that passes nothing, and would lose to the block.
NAMES = tuple(name for name, option in messages.OPTIONS.items() if option.default is None)
_OTHERS = tuple(name for name in messages.OPTIONS if name not in NAMES)

#: For each open block, outermost first, its options merged with those of the blocks around it.
_blocks: ContextVar[tuple[Mapping[str, Any], ...]] = ContextVar("plaxqueue_job_options", default=({},))


class job_options:
    """Set options of send(), such as `meta`, `delay` or a key, for each send and enqueue in the block.

    Blocks nest, and None lifts an option. `meta` is merged key by key.
    """

    def __init__(self, **options: Any) -> None:
        for name in options:
            scalars.choice(name, "An option of job_options()", NAMES)
        given = [name for name in options if messages.OPTIONS[name].check(options[name]) is not None]
        messages.refuse_alternatives(given)
        if options.get("meta") is not None:
            bodies.encode_meta(options["meta"])
        self._options = options

    def __enter__(self) -> None:
        _blocks.set((*_blocks.get(), merge(current(), self._options)))

    def __exit__(self, *error: object) -> None:
        _blocks.set(_blocks.get()[:-1])


@contextmanager
def lifted() -> Iterator[None]:
    """A block without the options of those around it, for running jobs as a worker would."""
    token = _blocks.set(({},))
    try:
        yield
    finally:
        _blocks.reset(token)


def current() -> Mapping[str, Any]:
    return _blocks.get()[-1]


def merge(weaker: Mapping[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of options. A stronger one also overrides its alternatives, as run_at does delay."""
    chosen = {name for name, value in stronger.items() if value is not None}
    overridden = {name for group in messages.ALTERNATIVES if chosen.intersection(group) for name in group}
    merged = {name: value for name, value in weaker.items() if name not in overridden} | dict(stronger)
    if weaker.get("meta") and isinstance(stronger.get("meta"), dict):
        merged["meta"] = weaker["meta"] | stronger["meta"]
    return merged


def apply(message: Message) -> Message:
    """The message, with the options of the open blocks, or the running job's tenant, where it has none."""
    options = _blocks.get()[-1]
    if tenant := tenants.inherited.get():
        options = {"tenant": tenant, **options}
    if not options:
        return message
    explicit = {name: value for name in NAMES if (value := getattr(message, name)) is not None}
    merged = merge(options, explicit) if explicit else dict(options)
    if "max_delay" in merged and "max_delay" not in explicit:
        merged = without_unused(merged)
    # Not dataclasses.replace(), which takes longer than all the checks of a send.
    return Message(message.body, **{name: getattr(message, name) for name in _OTHERS}, **merged)


def without_unused(options: dict[str, Any]) -> dict[str, Any]:
    """Drop `max_delay` if there is no debounce key. A block or a task may set it for jobs of both kinds."""
    return options | {"max_delay": None} if options.get("debounce_key") is None else options
