"""The process that measures one system: each has its own, because Django is set up once."""

import importlib
import multiprocessing
import os
import signal
import sys
import traceback
from unittest import mock

from benchmarks import systems, workloads

WEB = {"DJANGO_SETTINGS_MODULE": "benchmarks.site.web"}


class Driver:
    """The harness's end of one system's process."""

    def __init__(self, system, database):
        self.system = system
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(target=serve, args=(other_end, system, database))
        self.process.start()
        other_end.close()

    def run(self, names):
        """Yield (workload, case, value, unit) as they come. A failure has its traceback as the case."""
        self.pipe.send(names)
        yield from iter(self.pipe.recv, None)

    def close(self):
        self.process.terminate()
        self.process.join()


def serve(pipe, name, database):
    os.environ.update(BENCH_SYSTEM=name, BENCH_DATABASE=database)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Unwinds, which stops the workers.

    import django
    from django.core.management import call_command

    # Only this process gets the admin: the workers that it starts stay like the peers'.
    with mock.patch.dict(os.environ, WEB if name == systems.OURS else {}):
        django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    if hasattr(system := systems.current(), "install"):
        system.install()
    while True:
        measure(pipe.recv(), pipe.send)
        pipe.send(None)


def measure(names, report):
    from benchmarks.measure import Workers, system

    with Workers() as workers:
        for name in names:
            try:
                module = importlib.import_module(f"benchmarks.workloads.{workloads.ALL[name]}")
                for result in getattr(module, name.replace("-", "_"))(workers):
                    report((name, *result))
            except Exception as error:
                workers.__exit__(type(error), error, None)  # Adds the worker's output to the error.
                workers.close()
                report((name, traceback.format_exc(), None, None))
            system.clear()
