"""benchmarks/safeguards.py edits the source by its text, so it must keep up with the source."""

import runpy

from support import ROOT

SCRIPT = runpy.run_path(str(ROOT / "benchmarks" / "safeguards.py"))


def test_the_text_of_every_edit_is_in_its_file_exactly_once():
    stale = [(name, edit) for name, edits in SCRIPT["SAFEGUARDS"].items() for edit in edits if not edit.applies()]
    assert stale == []
