"""Choosing queues by name or by pattern, such as "hooks-*". One that starts with "!" leaves queues out."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from django_plaxqueue.values import scalars

EXCLUDE = "!"


def check(pattern: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_*?-]{1,80}", pattern):
        scalars.name(pattern, "queue")
    return pattern


def included(patterns: Iterable[str]) -> list[str]:
    return [each for each in patterns if not each.startswith(EXCLUDE)]


def selects(patterns: Iterable[str], queue: str) -> bool:
    """With nothing included, every queue that is not left out is selected."""
    patterns = list(patterns)
    if any(fnmatchcase(EXCLUDE + queue, each) for each in patterns if each.startswith(EXCLUDE)):
        return False
    return any(fnmatchcase(queue, each) for each in included(patterns) or ["*"])
