"""`python -m benchmarks.producers N`: N processes that send single jobs until they are killed."""

import os
import sys

import django

from benchmarks import ledger, systems

if __name__ == "__main__":
    django.setup()
    for _ in range(int(sys.argv[1]) - 1):
        if os.fork() == 0:
            break
    bodies = ledger.bodies(100)
    while True:
        systems.current().send("sync", bodies)
