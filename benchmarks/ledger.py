"""When each job started, in memory that all processes share.

A handler pays one clock reading and one store, whichever system runs it.
"""

import mmap
import os
import random
from time import monotonic

SLOTS = 4_000_000
PATH = os.environ["BENCH_LEDGER"]

with open(PATH, "a+b") as file:
    file.truncate(SLOTS * 8)
    _memory = mmap.mmap(file.fileno(), 0)
started = memoryview(_memory).cast("d")


def mark(n):
    """Note that job `n` has started."""
    started[n] = monotonic()


def reset(count):
    _memory[: count * 8] = bytes(count * 8)


def bodies(count, start=0, size=100):
    """Job bodies of about `size` bytes, numbered from `start`."""
    pad = random.Random(0).randbytes(size // 2 - 10).hex()  # Random, or a big one would be compressed away.
    return [{"n": n, "pad": pad} for n in range(start, start + count)]
