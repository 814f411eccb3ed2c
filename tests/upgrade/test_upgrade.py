import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace as Entry

import pytest

from devtools.programs import ROOT
from django_plaxqueue import __version__
from tests.upgrade import release
from tests.upgrade.docs import ReleasedDocs
from tests.upgrade.ledger import Ledger


@pytest.fixture
def history():
    if not release.has_history():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(release.NO_HISTORY)


@pytest.mark.slow
def test_a_small_upgrade_keeps_every_promise(history):
    options = ["--only=database", "--jobs=2000", "--workers=1", "--rounds=2"]
    command = [sys.executable, "-m", "tests.upgrade", *options]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            print(output := process.communicate()[0])
        finally:
            process.terminate()  # Not a kill: it has workers to end.

    assert process.returncode == 0
    assert output.count("migrate is killed") == 4
    assert f"runs by 0.1.0 of jobs from {__version__}" in output
    assert f"runs by {__version__} of jobs from 0.1.0" in output


@pytest.mark.slow
def test_an_example_that_no_longer_runs_is_reported(history, postgres_server, tmp_path):
    docs = ReleasedDocs(postgres_server, tmp_path / "released")
    page = docs.folder / "page.md"
    page.write_text("```python\nfrom django_plaxqueue import get_queue\nget_queue('q').hold(60)\n```\n")
    count, [failure] = docs.check([page])
    assert (count, failure.startswith("Python in page.md"), "InvalidArgument" in failure) == (1, True, True)


def run(name, queue="plain", start=0.0, at=1.0, claimed=0.0, key=None, id=1):
    return Entry(name=name, queue=queue, start=start, at=at, claimed=claimed, key=key, id=id)


CLEAN = Ledger(
    planned=[Entry(name="#1", ends="done", runs=1, writes=1), Entry(name="#2", ends=None, runs=0, writes=0)],
    steps=[Entry(step="plain", seconds=1.9, error=None)],
    runs=[run("#1")],
    ends=[("#1", "done")],
    writes=["#1"],
    slots=[1.0, 0.5, 1.5],
    before={"job": {"body": [1.0]}},
    after={"job": {"body": [1.0], "tenant": None}},
    problems=["versions"],
)


def with_runs(*runs):
    return {"runs": [*CLEAN.runs, *runs]}


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({}, None),
        ({"steps": [Entry(step="plain", seconds=0, error="OSError()")]}, "sends that failed"),
        ({"steps": [Entry(step="plain", seconds=2, error=None)]}, "sends that waited 2 s"),
        ({"server_errors": ["send: deadlock detected"]}, "deadlocks"),
        ({"server_errors": ["send: duplicate key"]}, "other errors in the server's log"),
        ({"ends": []}, "jobs lost"),
        ({"ends": [("#1", "ready")]}, "jobs that did not end as planned"),
        ({"ends": CLEAN.ends * 2}, "jobs that did not end as planned"),
        ({"ends": [*CLEAN.ends, ("#2", "done")]}, "jobs that did not end as planned"),
        ({"runs": []}, "jobs run too often or too seldom"),
        (with_runs(run("#2")), "jobs run too often or too seldom"),
        ({"writes": ["#1", "#1"]}, "atomic writes not there exactly once"),
        (with_runs(run("#3", key="k"), run("#4", key="k", start=0.5)), "runs of one key that overlapped"),
        (with_runs(run("#4", key="k", id=4), run("#3", key="k", start=2)), "runs of one key out of order"),
        (with_runs(*[run("#3", "narrow")] * 2), None),
        (with_runs(*[run("#3", "narrow")] * 3), "runs over a queue's places"),
        (with_runs(*[run("#3", "metered")] * 2, run("#4", "metered", claimed=1)), None),
        (with_runs(*[run("#3", "metered")] * 3), "deliveries over a queue's rate"),
        ({"slots": [0.5, 0.5]}, "slots sent twice or skipped"),
        ({"slots": [0.5, 1.5]}, "slots sent twice or skipped"),
        ({"after": {}}, "stored things that read differently"),
        ({"after": {"job": {"body": [1]}}}, "stored things that read differently"),
        ({"failed_uses": ["the_snapshot_restores"]}, "stored things that no longer work"),
        ({"problems": ["dead"]}, "mixed versions not reported"),
    ],
)
def test_the_ledger_notices_each_broken_promise(change, broken):
    violations = replace(CLEAN, **change).violations()
    assert [name for name, cases in violations.items() if cases] == ([broken] if broken else [])
