"""What the workloads share. It runs in a process whose Django is set up for one system."""

import contextlib
import json
import os
import statistics
import time

from benchmarks import ledger, systems
from benchmarks.database import sql
from benchmarks.processes import Processes, wait_for

SCALE = float(os.environ["BENCH_SCALE"])
RUNS = int(os.environ["BENCH_RUNS"])
TUNING = json.loads(os.environ["BENCH_TUNING"])
system = systems.current()


def scaled(count):
    return max(int(count * SCALE), 10)


def load(kind, count, **shape):
    """Send `count` jobs in the system's quickest way."""
    send = getattr(system, "send_batch", system.send)
    with getattr(system, "loading", getattr(system, "atomic", contextlib.nullcontext))():
        for start in range(0, count, 5000):
            send(kind, ledger.bodies(min(5000, count - start), start, **shape))


def per_second(step, size, seconds=1.0):
    """Repeat `step()`, which handles `size` jobs, for some time after one call to warm up."""
    step()
    start = time.monotonic()
    calls = elapsed = 0
    while elapsed < seconds * min(SCALE, 1):
        step()
        calls, elapsed = calls + 1, time.monotonic() - start
    return calls * size / elapsed


def growth(read, seconds=2.0):
    """How fast a counter that other processes raise goes up, for each second."""
    before, start = read(), time.monotonic()
    time.sleep(seconds * min(SCALE, 1))
    return (read() - before) / (time.monotonic() - start)


class Worker(Processes):
    """The system's worker. Entering `with` waits until it has run a job and is idle."""

    def __init__(self, settings, **environment):
        self.settings = settings
        settings = settings | TUNING
        super().__init__(system.commands(**settings), BENCH_WORKER=json.dumps(settings), **environment)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self)
            ledger.reset(1)
            load("sync", 1)
            self.wait_for_jobs(1)
            self.wait_until_quiet()
            stack.pop_all()
        return self

    def wait_for_jobs(self, count):
        """Wait until jobs 0 to `count - 1` have all run and nothing is unsettled. Return when that was."""
        position = 0

        def all_started():
            nonlocal position
            self.check()
            # Look at the last job first, to leave the processor to the worker.
            while ledger.started[count - 1] and position < count and ledger.started[position]:
                position += 1
            return position == count

        wait_for(all_started, "every job to run", timeout=60 + count / 5000)
        return wait_for(lambda: not system.busy(), "every job to be settled")

    def drain(self, count, fill):
        """Jobs a second over the `count` that `fill()` sends, from the first start to the last settle."""
        done = getattr(system, "done", None)
        ledger.reset(count)
        with self.frozen():
            fill()
            sql("ANALYZE")
            before = done and done()
        end = self.wait_for_jobs(count)
        if done and (succeeded := done() - before) != count:
            raise RuntimeError(f"{succeeded} of {count} jobs are recorded as done.")
        return count / (end - min(ledger.started[:count]))


class Workers(contextlib.ExitStack):
    """Keeps one worker for as long as the measurements want the same settings."""

    worker = None

    def get(self, kind):
        if not self.worker or self.worker.settings != system.WORKER[kind]:
            self.close()
            self.worker = self.enter_context(Worker(system.WORKER[kind]))
        return self.worker

    def close(self):
        self.worker = None
        super().close()


def milliseconds(call, prepare=tuple, times=15):
    """The median time of `call(*prepare())`, after one call to warm up. A slow one is repeated less."""
    taken = []
    while len(taken) <= times and (len(taken) < 3 or sum(taken) < 0.5):
        arguments = prepare()
        start = time.monotonic()
        call(*arguments)
        taken.append(time.monotonic() - start)
    return statistics.median(taken[1:]) * 1000
