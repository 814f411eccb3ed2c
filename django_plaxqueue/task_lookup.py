"""Finding a task by its name, for the admin and the command line, which also run on sites with no tasks."""

from typing import Any

from django.core.exceptions import ImproperlyConfigured

from django_plaxqueue.worker.handlers import discover


def find_task(name: str) -> Any:
    """The task that a worker would run for this name, or None."""
    try:
        from django_plaxqueue.backend import registry
    except ImproperlyConfigured:  # Django 5.2 without django-tasks.
        return None
    if name not in registry.declared:
        discover()
    return registry.find(name)
