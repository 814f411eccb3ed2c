"""`python -m tests.upgrade.site PROGRAM ARGUMENTS` calls a function. Its arguments and result are JSON."""

import json
import logging
import sys
from importlib import import_module

import django
from django.core.management import call_command


def migrate(lock_timeout=None):
    if lock_timeout is not None:
        import_module("django_plaxqueue.migrations._operations").LOCK_TIMEOUT = lock_timeout
    call_command("migrate", verbosity=0)


def fill():
    migrate()
    return import_module("tests.upgrade.site.stored").fill()


def reopen(before):
    return import_module("tests.upgrade.site.reopening").reopen(before)


def send():
    return import_module("tests.upgrade.site.traffic").Traffic().run()


def health():
    return [problem.kind for problem in import_module("django_plaxqueue.client.health").problems()]


if __name__ == "__main__":
    django.setup()
    logging.getLogger("django_plaxqueue").setLevel(logging.CRITICAL)  # Jobs die here on purpose.
    json.dump(globals()[sys.argv[1]](*json.loads(sys.argv[2])), sys.stdout)
