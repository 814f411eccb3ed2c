"""The shell commands and the MCP configuration in docs/remote.md."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from devtools.programs import ROOT
from tests.programs import require
from tests.remote.agent import connected
from tests.remote.servers import environment

PAGE = (ROOT / "docs/remote.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.django_db(transaction=True, reset_sequences=True)
def test_the_walk_through_and_the_configuration_work_as_shown(server, tmp_path):
    require("curl")
    env = environment("manual") | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "no_proxy": "*",
    }
    (tmp_path / "manage.py").write_text("import django.core.management as m; m.execute_from_command_line()")
    script = "".join(blocks("sh")).replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
    run = subprocess.run(["bash", "-e"], input=script, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    shown = re.findall(r"^# (.*)", script, re.MULTILINE)
    assert len(shown) == 6
    assert re.match(
        r"[\s\S]*".join(re.escape(part) for line in shown for part in line.split("...")), run.stdout
    )

    entry = json.loads(blocks("json")[0])["mcpServers"]["queues"]
    arguments = [each.replace("/srv/shop", str(tmp_path)) for each in entry["args"]]
    with connected(StdioServerParameters(command=sys.executable, args=arguments, env=env)) as agent:
        reach = agent("primitive_list")
    assert ([each["name"] for each in reach["data"]], reach["topics"]) == (["jobs"], ["pr-opened"])
