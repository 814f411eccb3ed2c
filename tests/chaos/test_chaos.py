import re
import subprocess
import sys
from dataclasses import replace

import pytest

from devtools.programs import ROOT
from tests.chaos.ledger import Ledger


def chaos(*args):
    """The exit status of a run, and the figures that it printed."""
    command = [sys.executable, "-m", "tests.chaos", "--seed", "1", *args]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            print(output := process.communicate()[0])
        finally:
            process.terminate()  # Not a kill: it has workers to end.
    figures = re.findall(r"^ *([\d,]+)  ([a-z' -]*[a-z])", output, re.MULTILINE)
    return process.returncode, {name: int(number.replace(",", "")) for number, name in figures}


@pytest.mark.slow
def test_a_short_run_keeps_every_promise():
    status, figures = chaos("--jobs", "5000")

    assert status == 0
    assert figures["deliveries"] > figures["jobs committed"] >= 5000
    assert figures["jobs rolled back"] > 0
    assert figures["atomic steps and children"] > 4 * figures["workflows"] >= 400
    assert figures["deliveries to tenants with limits"] > 100
    assert figures["stale acks refused to handlers"] > 0


@pytest.mark.slow
def test_the_run_fails_when_fencing_is_taken_out():
    status, figures = chaos("--jobs", "200", "--only", "freeze", "--no-fence")

    assert status == 1
    assert figures["stale receipts honoured"] >= 2
    assert figures["atomic writes not there exactly once"] >= 1
    assert figures["committed jobs lost"] == 0


CLEAN = Ledger(
    queues={1: "plain", 2: "atomic", -3: "plain"},
    committed={1, 2},
    runs=[(1.0, 1, "first"), (2.0, 1, "second"), (1.0, 2, "only")],
    writes=[(2, "only")],
    acks=[(1, "second")],
    finished={"second", "only"},
    keyed_runs=[("k", 1.0, 2.0, 1), ("k", 2.5, 3.0, 2), ("other", 1.5, 2.5, 3)],
    bystanders={2},
    done={1, 2},
)
OVERLAP = [("k", 1.0, 2.0, 1), ("k", 1.5, 3.0, 2)]


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({}, {}),
        ({"done": {2}}, {"committed jobs lost": {1}}),
        ({"runs": CLEAN.runs[2:], "acks": [], "done": {2}}, {"committed jobs lost": {1}}),
        ({"finished": {"first", "only"}}, {"done jobs whose handler did not finish": {1}}),
        ({"keyed_runs": OVERLAP}, {"runs of one key that overlapped": {2}}),
        ({"keyed_runs": OVERLAP, "outages": [(1.1, 1.2)]}, {}),
        ({"narrow_runs": OVERLAP}, {}),
        ({"narrow_runs": [*OVERLAP, ("k", 1.9, 2.1, 3)]}, {"runs over a tenant's places": {3}}),
        ({"metered_runs": [("q", 1.0, 1), ("q", 1.05, 2), ("q", 1.11, 3), ("r", 1.0, 4)]}, {}),
        (
            {"metered_runs": [("q", 1.0, 1), ("q", 1.05, 2), ("q", 1.09, 3)]},
            {"deliveries over a tenant's rate": {3}},
        ),
        ({"unfinished": {1}}, {"jobs left waiting": {1}}),
        ({"bystanders": {1, 2}}, {"jobs restarted by another job": {1}}),
        ({"runs": [*CLEAN.runs, (3.0, -3, "ghost")]}, {"rolled-back jobs run": {-3}}),
        ({"acks": [(1, "first")]}, {"stale receipts honoured": {1}}),
        ({"writes": []}, {"atomic writes not there exactly once": {2}}),
    ],
)
def test_the_ledger_notices_each_broken_promise(change, broken):
    assert {name: jobs for name, jobs in replace(CLEAN, **change).violations().items() if jobs} == broken
