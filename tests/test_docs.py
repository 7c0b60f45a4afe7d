"""The examples of each page run, in order, as one script in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python(?: no-run)?")], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    for block in blocks(page, "python no-run"):
        compile(block, page.name, "exec")
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose) + re.findall(r'src="([^"]+)"', prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_index_has_a_row_for_every_page():
    rows = re.findall(r"^\| \[[^]]+\]\(([^)]+)\)", (DOCS / "index.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted([*rows, "index.md"]) == sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


def test_the_reference_has_every_module_that_the_pages_import():
    code = "\n".join(block for page in PAGES for block in blocks(page, r"python[\w -]*"))
    imported = set(re.findall(r"^ *from (interlock(?!\.examples)[\w.]*) import", code, re.MULTILINE))
    reference = (DOCS / "reference" / "python.md").read_text(encoding="utf-8")
    assert {module for module in imported if f"| [`{module}`]" not in reference} == set()
