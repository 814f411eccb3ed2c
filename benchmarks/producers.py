"""`python -m benchmarks.producers N`: N processes that send single jobs until they are killed."""

import os
import sys
from contextlib import nullcontext

import django

from benchmarks import ledger, systems
from django_plaxqueue import job_options

if __name__ == "__main__":
    django.setup()
    for _ in range(int(sys.argv[1]) - 1):
        if os.fork() == 0:
            break
    bodies = ledger.bodies(100)
    # Only ours has tenants, and only its workloads set this.
    with job_options(tenant=tenant) if (tenant := os.environ.get("BENCH_TENANT")) else nullcontext():
        while True:
            systems.current().send("sync", bodies)
