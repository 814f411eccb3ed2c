"""--reload: running a worker in another process, and starting it again when the code changes.

Django's reloader watches one process's modules, and survives a syntax error only for runserver.
"""

import logging
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from django_plaxqueue.worker import reporting
from django_plaxqueue.worker.options import Options
from django_plaxqueue.worker.threads import start_thread

LOOK_EVERY = 0.5


def run(options: Options, worker: Callable[[Connection, Options], None]) -> None:
    with tempfile.NamedTemporaryFile("r") as module_list:
        options, paths = replace(options, module_list=module_list.name), _loaded_files()
        while True:
            started = time.time()
            process, channel = options.launcher.start(worker, options)
            try:
                with channel:
                    while not (changed := _changed_since(started, paths, failed=process.poll() is not None)):
                        time.sleep(LOOK_EVERY)
                        paths |= set(map(Path, module_list.read().splitlines()))
                    reporting.log(logging.INFO, "%s changed, reloading.", changed)
            finally:
                process.terminate()
                process.wait()


def report_modules(options: Options) -> None:
    """Keep the reloader told of this process's modules, which jobs may import at any time."""

    def report(path: str) -> None:
        told: set[Path] = set()
        while True:
            if news := _loaded_files() - told:
                told |= news
                with open(path, "a") as file:
                    file.write("".join(f"{each}\n" for each in news))
            time.sleep(LOOK_EVERY)

    if module_list := options.module_list:
        start_thread("modules", lambda: report(module_list))


def _loaded_files() -> set[Path]:
    # getattr(module, "__file__") would make a lazy module load.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return {Path(file) for file in files if isinstance(file, str)}


def _changed_since(moment: float, paths: set[Path], *, failed: bool) -> Path | None:
    if failed:
        # The faulty module may be a new one, which no process lived long enough to report.
        libraries = {sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}
        folders = {path.parent for path in paths if not str(path).startswith(tuple(libraries))}
        paths = paths | {path for folder in folders for path in folder.glob("*.py")}
    for path in paths:
        with suppress(OSError):
            if moment < path.stat().st_mtime <= time.time():
                return path
    return None
