"""Requests made from the API's own description, valid and not."""

import subprocess
import sys

import pytest

from django_plaxqueue import Message, create_primitive
from tests.remote.servers import ok

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
#: Made-up names would all end at 404. The primitive must also outlive the run, and no request may wait.
CONFIG = """
[parameters]
"path.primitive" = "jobs"
"path.queue" = "q"
"path.topic" = "news"
"path.snapshot" = "one"

[[operations]]
include-operation-id = ["delete_primitive", "pause"]
parameters = { "path.primitive" = "spare" }

[[operations]]
include-operation-id = ["receive", "take"]
parameters = { "path.queue" = "full" }
"""


@pytest.mark.slow
def test_no_request_ends_in_a_server_error_or_an_undescribed_answer(server, connect, tmp_path):
    http, jobs = connect(group="acme", topics=["news"]), create_primitive("jobs", group="acme")
    create_primitive("spare", group="acme")
    jobs.queue("full").send_batch(Message(n) for n in range(5000))
    jobs.queue("q").send_batch(Message({"n": n}) for n in range(3))
    jobs.queue("q").receive()[0].archive()
    jobs.queue("q").receive()[0].dead_letter(ValueError("no"))
    jobs.topics.subscribe("news", "q")
    jobs.snapshot("one")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}openapi.json"),
        *("--header", f"Authorization: Bearer {http.secret}", "--checks", CHECKS),
        *("--phases", "fuzzing", "--mode", "all", "--max-examples", "25", "--seed", "1"),
        *("--generation-database", "none", "--suppress-health-check", "all", "--no-color"),
    ]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    operations = sum(map(len, ok(http.get("openapi.json"))["paths"].values()))
    assert f"Tested: {operations}" in run.stdout
