"""Run the Python blocks of a Markdown page: `python -m tests.project.pages PAGE`."""

import ast
import asyncio
import importlib
import inspect
import re
import sys
import textwrap
import types
import unittest
from pathlib import Path
from typing import NamedTuple

import django

FENCE = re.compile(r"^(?: *<!-- (.+) -->\n)? *```(\w*).*\n((?:.*\n)*?) *```$", re.MULTILINE)
#: A comment before a block that reads what a worker has done by then.
AFTER_WORKER = "meanwhile: the worker runs"


class Block(NamedTuple):
    language: str
    code: str
    lines_before: int
    runnable: bool
    after_worker: bool


def blocks(page):
    text = page.read_text()
    return [
        Block(
            language=match[2],
            code=textwrap.dedent(match[3]),
            lines_before=text.count("\n", 0, match.start(3)),
            runnable=match[2] == "python" and not (match[1] or "").startswith("not run: "),
            after_worker=match[1] == AFTER_WORKER,
        )
        for match in FENCE.finditer(text)
    ]


def become_the_readers_site():
    """A site with the shop's models and none of its handlers, so that a page can declare its own."""
    sys.modules["example_project.shop.queues"] = shop_queues = types.ModuleType("example_project.shop.queues")
    shop_queues.payments = shop_queues.page_views = None  # The shop's views import them.
    django.setup()
    aliases = {"shop": "example_project.shop", "shop.models": "example_project.shop.models"}
    if django.VERSION < (6, 0):
        aliases["django.tasks"] = "django_tasks"
    for alias, name in aliases.items():
        sys.modules[alias] = importlib.import_module(name)


def run_page(page):
    from django_plaxqueue import drain, get_queue

    module = sys.modules["page"] = types.ModuleType("page")  # A task is found by its module's name.
    sys.modules["shop.tasks"] = module  # What a page has the reader save there, it imports from there.
    for block in blocks(page):
        if block.after_worker:
            get_queue("default").select("dead").requeue()  # As the reader did in the admin.
            drain()
        if block.runnable:
            # The padding gives a traceback the page's own line numbers.
            source = "\n" * block.lines_before + block.code
            result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
            if inspect.iscoroutine(result):
                asyncio.run(result)
    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    for name, value in vars(module).items():
        if name.startswith("test_") and inspect.isfunction(value) and not inspect.signature(value).parameters:
            suite.addTest(unittest.FunctionTestCase(value))
    if not unittest.TextTestRunner().run(suite).wasSuccessful():
        sys.exit(1)


if __name__ == "__main__":
    become_the_readers_site()
    run_page(Path(sys.argv[1]))
