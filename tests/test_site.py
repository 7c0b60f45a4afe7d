"""What `make docs` refuses, shown on a small repository. CI builds the real manual."""

import os
import subprocess
import sys

import pytest
from support import ROOT

FILES = {
    "README.md": "# Till\n\nRead [the guide](docs/guide.md#paying-with-cash).\n",
    "diagrams/till.svg": '<svg xmlns="http://www.w3.org/2000/svg"/>',
    "docs/index.md": "# Manual\n\n| Page |\n|---|\n| [Guide](guide.md) |\n| [Python](reference/python.md) |\n",
    "docs/guide.md": "# Guide\n\n## Paying with `cash`\n\nSee [the README](../README.md#till), [the code](../till.py) "
    "and [the diagrams](../diagrams). `[This](is.md)` is code.\n\n![The till](../diagrams/till.svg)\n",
    "docs/reference/python.md": "# Python\n\n| Module |\n|---|\n| [`till`](../../till.py) |\n",
    "till.py": '''"""A till."""
from dataclasses import dataclass
from typing import Protocol

__all__ = ["LIMIT", "Opens", "Till", "count"]
LIMIT = 500
"""The most that it holds."""

class Opens(Protocol):
    """Has a drawer."""
    def open(self):
        """Open the drawer."""

@dataclass
class Till:
    """Holds cash."""
    cents: int  # what is in the drawer
    def open(self): ...
    def pay(self):
        """Take a payment."""
    @property
    def empty(self):
        """Whether there is no cash."""

def count():
    """Count the cash."""
''',
}


def build(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, ROOT / "docs" / "site" / "build.py", "--root", root]
    env = {**os.environ, "PYTHONPATH": str(root)}
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, timeout=120)


def test_a_sound_manual_builds_with_its_sources_pictures_and_reference(tmp_path):
    done = build(tmp_path, FILES)
    assert done.returncode == 0, done.stderr
    site = tmp_path / "build" / "docs" / "site"
    guide = (site / "guide.html").read_text()
    for target in "repository/README.html", "repository/till.py.html", "repository/diagrams.html", "_images/till.svg":
        assert f'="{target}' in guide and (site / target).exists()
    reference = (site / "reference" / "till.html").read_text()
    assert "Take a payment." in reference and "what is in the drawer" in reference
    assert reference.count("Open the drawer.") == 2  # the protocol speaks for the class too
    assert "drawer" in (site / "searchindex.js").read_text()


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("docs/guide.md", "../till.py", "../gone.py", "docs/guide.md links to ../gone.py"),
        ("README.md", "#paying-with-cash", "#paying-by-card", "paying-by-card"),
        ("docs/guide.md", "../README.md#till", "#nowhere", "nowhere"),
        ("docs/guide.md", "../diagrams/till.svg", "https://pictures.invalid/a.svg", "from another host"),
        ("docs/index.md", "| [Guide](guide.md) |\n", "", "isn't included in any toctree"),
    ],
    ids=["link", "anchor", "anchor on the same page", "remote picture", "page not in the index"],
)
def test_a_fault_in_a_page_fails_the_build(tmp_path, file, old, new, complaint):
    done = build(tmp_path, {**FILES, file: FILES[file].replace(old, new)})
    assert done.returncode == 1 and complaint in done.stderr


def test_each_kind_of_public_name_needs_a_docstring(tmp_path):
    bare = "\n".join(line.split('"""')[0] + "..." if '"""' in line else line for line in FILES["till.py"].splitlines())
    done = build(tmp_path, {**FILES, "till.py": bare})
    names = ["", ".LIMIT", ".Opens", ".Opens.open", ".Till", ".Till.open", ".Till.pay", ".Till.empty", ".count"]
    assert done.returncode == 1
    assert done.stderr.splitlines() == [f"till{name} has no docstring." for name in names]
