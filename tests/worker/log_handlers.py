"""Log handlers that misbehave."""

import logging
import os
import sys

from tests.worker.journal import Journal


class Broken(logging.Handler):
    def emit(self, record):
        raise OSError("The log server is down")


class Exiting(logging.Handler):
    def emit(self, record):
        sys.exit(1)


class Stuck(logging.Handler):
    def emit(self, record):
        Journal(os.environ["TEST_JOURNAL"]).wait_at("log")
