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


def without_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", without_blocks(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    prose = re.sub(r"`.*?`", "", without_blocks(page), flags=re.DOTALL)
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


@each(PAGES)
def test_links_lead_to_files_and_headings(page):
    assert [file for file, _ in links(page) if not file.exists()] == []
    assert [
        (file.name, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)
    ] == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {file for file, _ in links(ROOT / "README.md")}


def test_a_broken_example_fails_at_its_line(tmp_path, example_env):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nzero = 0\n```\n"
        "<!-- not run: it would stop the page -->\n```python\nraise SystemExit\n```\n"
        "- In a list:\n  ```python\n  1 / zero\n  ```\n"
    )
    with pytest.raises(AssertionError, match=r'(?s)page\.md", line 10.*ZeroDivisionError'):
        run_examples(page, example_env)
