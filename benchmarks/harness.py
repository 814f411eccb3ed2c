"""Starts the servers and one driver for each system, and gives the systems their turns."""

import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import psutil
import psycopg
from psycopg.conninfo import make_conninfo

from benchmarks import report, systems, workloads
from benchmarks.driver import Driver
from benchmarks.processes import wait_for
from devtools.postgres import ROOT, Cluster
from devtools.programs import fetch

# Sized like a small production server. Durability is as PostgreSQL ships it.
POSTGRES = {"shared_buffers": "1GB", "min_wal_size": "2GB", "max_wal_size": "8GB", "max_connections": 300}


@contextlib.contextmanager
def redis(directory):
    program = shutil.which("redis-server") or fetch("redis-server", "8") / "redis-server"
    socket = directory / "redis"
    command = [program, "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(socket.exists, "Redis to start")
            yield str(socket)
        finally:
            server.kill()


def turns(options):
    """Yield (system, workloads) in the order of measurement."""
    for run in range(options.runs):
        for system in options.systems:
            names = workloads.INTERLEAVED if run else workloads.MODULES["peers"]
            names = names if system in (systems.OURS, *systems.PEERS) else ()
            names += workloads.RACES if system in (systems.OURS, *systems.WORKFLOW_PEERS) else ()
            yield system, [name for name in options.workloads if name in names]
    if systems.OURS in options.systems:
        yield systems.OURS, [name for name in options.workloads if name not in workloads.GROUPS["peers"]]


def measure(options, document):
    plan = [(system, names) for system, names in turns(options) if names]
    with contextlib.ExitStack() as stack:
        memory = "/dev/shm" if os.path.isdir("/dev/shm") else None
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=memory)))
        cluster = stack.enter_context(Cluster(POSTGRES))
        server = stack.enter_context(psycopg.connect(cluster.url, autocommit=True))
        document["machine"] = (
            f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.machine()}; "
            f"Python {platform.python_version()}, Django {version('django')}, "
            f"PostgreSQL {server.info.parameter_status('server_version').split()[0]}"
        )
        os.environ.update(
            PYTHONPATH=str(ROOT),
            DJANGO_SETTINGS_MODULE="benchmarks.site.settings",
            BENCH_LEDGER=str(directory / "ledger"),
            BENCH_RUNS=str(options.runs),
            BENCH_SCALE=str(options.scale),
            BENCH_TUNING=json.dumps(options.tune),
        )
        drivers = {}
        for system in dict(plan):
            if system == "celery":
                os.environ["BENCH_REDIS"] = stack.enter_context(redis(directory))
            server.execute(f'CREATE DATABASE "{system}"')
            drivers[system] = Driver(system, make_conninfo(cluster.url, dbname=system))
            stack.callback(drivers[system].close)
        for driver in drivers.values():
            list(driver.run([]))  # No measuring while others are still migrating.
        # A server in use recycles its WAL files. A new one would stop to create each during a measurement.
        for _ in range(int(64 * options.scale)):
            server.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
        for system, names in plan:
            server.execute("CHECKPOINT")
            for workload, case, value, unit in drivers[system].run(names):
                if value is None:
                    document["failures"].append(f"{workload} failed for {system}:\n{case}")
                    print(document["failures"][-1], file=sys.stderr)
                else:
                    document["results"].append((workload, case, system, value, unit))
                    print(f"{workload}: {system}: {case}: {report.number(value)} {unit}", file=sys.stderr)


def main(options):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    document = {"machine": "", "scale": options.scale, "results": [], "failures": []}
    for path in options.include:
        earlier = json.loads(path.read_text())
        document.update(earlier, results=document["results"] + earlier["results"], failures=[])
    try:
        if options.workloads:
            measure(options, document)
    except KeyboardInterrupt:
        document["failures"].append("Interrupted.")
    finally:
        if options.json:
            options.json.write_text(json.dumps(document) + "\n")
        results = report.Results(document["results"])
        print(f"\n{document['machine']}. Scale {document['scale']:g}.\n\n{report.markdown(results)}")
        if options.chart:
            options.chart.write_text(report.chart(results))
    for failure in document["failures"]:
        print(failure.splitlines()[0], file=sys.stderr)
    return bool(document["failures"])
