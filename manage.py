#!/usr/bin/env python
"""Django's command line for the example site.

Without DATABASE_URL it runs a private PostgreSQL for as long as any such command lasts, and keeps its data.
"""

import hashlib
import os

from django.core.management import execute_from_command_line

from devtools.postgres import database_url
from devtools.programs import ROOT, cache_directory


def main() -> None:
    checkout = hashlib.sha256(bytes(ROOT)).hexdigest()[:8]
    with database_url(directory=cache_directory() / f"example-{checkout}") as url:
        os.environ["DATABASE_URL"] = url
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "example_project.settings")
        execute_from_command_line()


if __name__ == "__main__":
    main()
