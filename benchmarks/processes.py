"""Starting, freezing, weighing and stopping the processes that are measured."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil


def wait_for(condition, what, timeout=120, interval=0.003):
    """Poll until `condition()` holds, and return the time just before the poll that saw it."""
    deadline = time.monotonic() + timeout
    while (now := time.monotonic()) < deadline:
        if condition():
            return now
        time.sleep(interval)
    raise TimeoutError(f"Waited {timeout} s for {what}.")


class Processes:
    """Python commands and all their descendants. Leaving `with` kills them."""

    def __init__(self, commands, **environment):
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.roots = [
            psutil.Popen(
                [sys.executable, *command],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
            )
            for command in commands
        ]

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.stop()
        if error:
            self.log.seek(0)
            error.add_note(f"The processes' output ended with:\n{self.log.read()[-3000:]}")
        self.log.close()

    def each(self, action):
        """Apply `action` to every live process, parents first, and return the results."""
        results = []
        for root in self.roots:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (root, *root.children(recursive=True)):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        results.append(action(process))
        return results

    def check(self):
        if any(root.poll() for root in self.roots):
            raise RuntimeError("A process has failed.")

    def stop(self):
        self.each(psutil.Process.suspend)  # So that no supervisor replaces a child.
        self.each(psutil.Process.kill)
        for root in self.roots:
            root.wait()

    @contextlib.contextmanager
    def frozen(self):
        self.each(psutil.Process.suspend)
        try:
            yield
        finally:
            self.each(psutil.Process.resume)

    def wait_until_quiet(self):
        """Wait until all of them have finished starting."""

        def quiet():
            before = sum(self.each(lambda process: sum(process.cpu_times()[:2])))
            time.sleep(0.15)
            return sum(self.each(lambda process: sum(process.cpu_times()[:2]))) - before < 0.025

        wait_for(quiet, "the processes to fall idle")
        self.check()

    def megabytes(self):
        """Proportional set size, so a shared page counts once, without the ledger."""

        def size(process):
            return sum(part.pss for part in process.memory_maps() if part.path != os.environ["BENCH_LEDGER"])

        return sum(self.each(size)) / 1e6
