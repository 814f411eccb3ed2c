import subprocess
import sys

import pytest

from devtools.programs import ROOT

TYPED = """
from collections.abc import Sequence
from typing import assert_type
from django.contrib.auth.models import Group
from django_tasks import task
from django_plaxqueue import workflow

def length(text: str) -> int: return 1
async def alength(text: str) -> int: return 1
child, achild = task(length), task(alength)

async def check() -> None:
    assert_type(workflow.step("a", length, "x"), int)
    assert_type(workflow.atomic_step("a", length, text="x"), int)
    assert_type(await workflow.astep("a", alength, "x"), int)
    assert_type(await workflow.astep("a", length, "x"), int)
    assert_type(workflow.run("a", child, "x"), int)
    assert_type(await workflow.arun("a", achild, "x"), int)
    assert_type(workflow.gather("a", [workflow.call(child, "x"), workflow.call(achild, "x")]), Sequence[int])
    calls = [workflow.call(child, "x")]
    assert_type(workflow.gather("a", calls, return_exceptions=True), Sequence[int | workflow.ChildFailed])
    assert_type(next(workflow.each("a", Group.objects.all())), Group)
    # Under --strict, an ignore that is not needed is an error.
    workflow.step("a", length, 1)  # type: ignore[arg-type]
    workflow.run("a", child, 1)  # type: ignore
"""


@pytest.mark.slow
def test_the_calls_keep_their_types(tmp_path):
    pytest.importorskip("django_tasks")
    pytest.importorskip("mypy")  # `make test` installs it, and `make matrix` does not.
    (program := tmp_path / "program.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    found = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert found.returncode == 0, found.stdout
