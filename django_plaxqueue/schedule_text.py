"""A saved schedule as the texts that a person types, in the admin's form or on the command line."""

import json
from collections.abc import Mapping
from typing import Any

from django_plaxqueue.client.declarations import Declaration
from django_plaxqueue.client.queue import Queue
from django_plaxqueue.errors import InvalidArgument
from django_plaxqueue.task_lookup import find_task
from django_plaxqueue.values import bodies, scalars
from django_plaxqueue.values.cron import Timing
from django_plaxqueue.values.messages import OPTIONS, SCHEDULE_OPTIONS, Option


def parse(name: str, texts: Mapping[str, Any], queue: Queue | None) -> Declaration:
    """`texts` has the arguments of save_schedule(), and None for one that was left out.

    With a task, `queue` and the priority take the place of the task's own.
    """
    given = {key: text for key, text in texts.items() if text is not None}
    values = {key: bodies.decode(given[key], key) for key in ("body", "args", "kwargs") if key in given}
    options = {key: parse_option(OPTIONS[key], given[key]) for key in SCHEDULE_OPTIONS if key in given}
    task = None
    if "task" in given:
        task = _using(task_named(given["task"]), queue, options.pop("priority", None))
    return Declaration(
        name=name,
        module="",
        cron=given.get("cron"),
        every=given.get("every"),
        timezone=given.get("timezone"),
        queue=None if task else queue,
        body=values.get("body"),
        task=task,
        args=values.get("args", ()),
        kwargs=values.get("kwargs"),
        missed=given.get("missed", "one"),
        overlap=given.get("overlap", True),
        options=options,
    )


def unparse(definition: dict[str, Any]) -> dict[str, Any]:
    """The opposite of parse(), for filling in a form. It leaves the queue out."""
    timing, row = Timing(**definition["timing"]), definition["row"]
    texts = {"cron": timing.cron, "timezone": timing.timezone, "every": timing.interval}
    texts |= {key: definition[key] for key in ("missed", "overlap")}
    names = definition.get("own_options", ()) if "task" in row else SCHEDULE_OPTIONS
    texts |= {key: _unparse_option(OPTIONS[key], row[key]) for key in names if key in row}
    texts["meta"] = None if definition["meta"] == "{}" else definition["meta"]
    if "task" in row:
        call = json.loads(row["body"])
        texts |= {key: json.dumps(call[key], ensure_ascii=False) for key in ("args", "kwargs")}
        return texts | {"task": row["task"], "priority": str(row.get("priority", 0))}
    return texts | {"body": row["body"]}


def task_named(path: str) -> Any:
    if (task := find_task(path)) is None:
        raise InvalidArgument(f"There is no task {scalars.show(path)}. Give its dotted path.")
    return task


def _using(task: Any, queue: Queue | None, priority: int | None) -> Any:
    from django_plaxqueue.backend.framework import InvalidTask

    try:
        return task.using(queue_name=queue and queue.name, priority=priority)
    except InvalidTask as error:
        raise InvalidArgument(str(error)) from None


def parse_option(option: Option, text: str) -> Any:
    if option.kind == "object":
        return bodies.decode(text, option.name)
    if option.kind != "integer":
        return text
    if option.nullable and text.lower() == "none":
        return None
    try:
        return int(text)
    except ValueError:
        raise InvalidArgument(f"{option.name} must be a whole number, not {scalars.show(text)}.") from None


def _unparse_option(option: Option, value: Any) -> str:
    if value is None:
        return "none"
    return f"{value:.15g}s" if option.kind in ("duration", "deadline") else str(value)
