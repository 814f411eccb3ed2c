"""Making the stored schedules agree with what the code of each service declares."""

import hashlib
import json
import logging
import sys
from typing import Any

from django.apps import apps
from django.conf import settings

from django_plaxqueue import conf
from django_plaxqueue.client import declarations
from django_plaxqueue.client.schedule_slots import next_slot
from django_plaxqueue.store import schedule_sets
from django_plaxqueue.store import schedules as store
from django_plaxqueue.store.schedule_sets import Candidate, Definitions, InForce
from django_plaxqueue.values import scalars

logger = logging.getLogger("django_plaxqueue")


def offer(using: str, *, partial: bool, newest: bool) -> Candidate:
    """Offer this process's declarations, and store them unless newer ones are in force."""
    definitions = _declared(using)
    # Processes that load the same modules are versions of one service.
    installed = sorted(app.name for app in apps.get_app_configs())
    urlconf = str(getattr(settings, "ROOT_URLCONF", None))
    service = _digest([installed, sorted(conf.settings().imports), urlconf])
    digest = _digest([service, partial, definitions])
    candidate, settled = schedule_sets.offer(
        using, digest, service, definitions, partial=partial, newest=newest
    )
    # A worker reconciles even if its set is in force: a saved schedule that had one of its names may be gone.
    if not (partial and settled):
        reconcile(using, candidate, partial=partial)
    return candidate


def reconcile(using: str, candidate: Candidate, *, partial: bool) -> None:
    """Decide which sets are in force, and store exactly their schedules."""
    loaded = {*sys.modules, *(f"{app.name}.queues" for app in apps.get_app_configs())}
    with store.locking(using):
        wanted: Definitions = {}
        suspended: set[str] = set()
        # Whether the sets may lack schedules that are still declared, in modules that were not loaded.
        incomplete = partial
        for each in schedule_sets.take_over(using, candidate):
            if each.service != candidate.service and _has_ended(each, loaded, partial):
                schedule_sets.retire(using, each.digest)
                suspended.update(each.definitions or ())
            elif each.definitions is None:
                return  # Workers of an earlier release decide, until one of this release starts.
            else:
                wanted |= each.definitions
                incomplete |= each.partial
        before = {stored.name: stored for stored in store.lock_declared(using)}
        for name, declared in wanted.items():
            old = before.pop(name, None)
            if declared and not (old and tuple(declared) == (old.module, old.definition)):
                _define(using, name, *declared)
        for old in before.values():
            if not incomplete or old.module in loaded or old.name in suspended:
                store.remove(using, old, suspend=old.name in suspended)


def _has_ended(other: InForce, loaded: set[str], partial: bool) -> bool:
    """Whether another service's set should go out of force.

    A deploy that adds an app also looks like another service. If this process has loaded every module
    of the set, it can tell what became of the schedules, and need not wait for a minute of silence.
    """
    if other.service is None:
        return False
    modules = {declared[0] for declared in (other.definitions or {}).values() if declared}
    return (not other.in_use and modules <= loaded) or (other.silent and not partial)


def _define(using: str, name: str, module: str, definition: dict[str, Any]) -> None:
    if not store.define(using, name, definition, module, next_slot(definition, store.clock(using, name))):
        logger.error("Schedule %r in %s was not stored, since a saved schedule has that name", name, module)


def _declared(using: str) -> Definitions:
    found: Definitions = {}
    for declaration in declarations.declared:
        try:
            alias, definition = declaration.define()
        except declarations.OtherBackend:
            continue
        except Exception:  # A codec or a task's key function can raise anything.
            logger.exception("Schedule %r is faulty, and was not stored", declaration.name)
            found[scalars.storable(str(declaration.name))] = None
        else:
            if alias == using:
                found[declaration.name] = (declaration.module, definition)
    return found


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
