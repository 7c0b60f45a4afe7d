"""Follows the tutorial in an empty folder: saves its files, makes its edits, and types its commands into a shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

PAGE = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
ID = r"\b[0-9a-f]{16,32}\b"
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d"


def edit(folder, diff):
    lines = diff.splitlines()
    before, after = ("".join(f"{line[1:]}\n" for line in lines if not line.startswith(mark)) for mark in "+-")
    [file] = [each for each in folder.glob("*.py") if before in each.read_text()]
    assert file.read_text().count(before) == 1
    file.write_text(file.read_text().replace(before, after))


def pattern(shown):
    """Matches what the page shows, with any lines for `...`, any time, and a group for each id."""
    text = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in shown.splitlines())
    for time in re.findall(TIME, shown):
        text = text.replace(re.escape(time), TIME)
    return re.sub(ID, lambda _: f"({ID})", text)


def type_in(folder, command, shown, ids):
    """`ids` maps each id on the page to the one that the reader sees, which must stay the same."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", re.sub(ID, lambda found: ids[found[0]], command)],
        cwd=folder,
        env={**os.environ, "PATH": path, "COLUMNS": "80"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )
    printed = re.fullmatch(pattern(shown), done.stdout)
    assert printed, f"$ {command}\n{done.stdout}"
    for theirs, ours in zip(re.findall(ID, shown), printed.groups(), strict=True):
        assert ids.setdefault(theirs, ours) == ours
    return done.returncode


def test_each_step_gives_what_the_page_shows(tmp_path):
    ids, statuses = {}, {}
    for kind, block in re.findall(r"^```([\w ]+)\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE):
        if kind == "python save":
            (tmp_path / block.split()[1]).write_text(block)
        elif kind == "diff":
            edit(tmp_path, block)
        elif kind == "console":
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                statuses.setdefault(command, []).append(type_in(tmp_path, command, shown, ids))
        else:
            assert "pip install" in block  # the one step that this environment has already taken

    payments = [line.split()[:2] for line in (tmp_path / "bank.txt").read_text().splitlines()]
    assert payments == [["ticket-1", "40"], ["ticket-3", "250"], ["ticket-4", "60"]]
    assert [status for command, status in statuses.items() if command.startswith("CRASH")] == [[9]]
    assert statuses["interlock verify refunds.py:agent"] == [1, 0]
    assert "identify" in (tmp_path / "refunds.svg").read_text()
