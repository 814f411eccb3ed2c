"""Finding a task by the name in a row. A row can name anything, so only declared tasks are found."""

import logging
import sys
import time
from functools import cache, lru_cache
from importlib import import_module

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from django_plaxqueue.backend.framework import AnyTask, Task
from django_plaxqueue.task_tools import current_names

logger = logging.getLogger("django_plaxqueue")

#: A module that could not be imported is tried again this often, as the cause may pass.
IMPORT_AGAIN = 10.0

declared: dict[str, AnyTask] = {}


def remember(task: AnyTask) -> None:
    """Keep a task as it was declared, and not as using() has changed it since."""
    known = declared.get(task.module_path)
    if known is None or known.func is not task.func:
        declared[task.module_path] = task


def load() -> None:
    """Import each app's tasks module and the URLconf, which is where a site declares its tasks."""
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "tasks"):
            try:
                import_module(f"{app.name}.tasks")
            except ModuleNotFoundError as error:
                _report_missing(app.name, error.name)
    if urlconf := getattr(settings, "ROOT_URLCONF", None):
        import_module(urlconf)


def find(name: str) -> AnyTask | None:
    """The task that has this name, or else the one that has it among its aliases."""
    return _find(name) or (_find(current_names[name]) if name in current_names else None)


def _find(name: str) -> AnyTask | None:
    if name not in declared:
        module = name.rpartition(".")[0]
        # Even if it is in sys.modules: another thread may still be importing it, and this waits for that.
        if _belongs_to_site(module):
            _try_import(module, int(time.monotonic() / IMPORT_AGAIN))
        # A task that is declared for another backend can be sent to this one by using().
        for value in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
            if issubclass(type(value), Task):  # isinstance() would evaluate lazy objects.
                remember(value)
    return declared.get(name)


@cache
def _report_missing(app: str, module: str | None) -> None:
    # Reusable apps often ship a tasks module for Celery, which the site may not have.
    logger.warning("%s.tasks is left out, since it imports %s, which is not installed.", app, module)


def _belongs_to_site(module: str) -> bool:
    parts = module.split(".")
    if "__main__" in parts or not all(part.isidentifier() for part in parts):
        return False
    own = (getattr(settings, name, None) for name in ("SETTINGS_MODULE", "ROOT_URLCONF"))
    roots = [app.name for app in apps.get_app_configs()]
    roots += [name.partition(".")[0] for name in own if isinstance(name, str)]
    return any(f"{module}.".startswith(f"{root}.") for root in roots)


@lru_cache(maxsize=1000)
def _try_import(module: str, period: int) -> None:
    """Cached, so that a module is tried and reported once in a period, however many jobs name it."""
    try:
        import_module(module)
    except (Exception, SystemExit) as error:
        if not (isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")):
            logger.exception("Module %s, which a task's name points to, cannot be imported", module)
