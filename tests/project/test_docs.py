import re
import sys

import pytest

from devtools.programs import ROOT
from tests.project.commands import run
from tests.project.pages import blocks

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def run_examples(page, env):
    return run(sys.executable, "-m", "tests.project.pages", page, env=env)


@each([page for page in PAGES if any(block.runnable for block in blocks(page))])
def test_examples_run(page, example_env):
    run_examples(page, example_env)


@each(PAGES)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_broken_example_fails_at_its_line(tmp_path, example_env):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nzero = 0\n```\n"
        "<!-- not run: it would stop the page -->\n```python\nraise SystemExit\n```\n"
        "- In a list:\n  ```python\n  1 / zero\n  ```\n"
    )
    with pytest.raises(AssertionError, match=r'(?s)page\.md", line 10.*ZeroDivisionError'):
        run_examples(page, example_env)
