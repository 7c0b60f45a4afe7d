import importlib

import pytest
from support import ROOT


@pytest.fixture
def script(monkeypatch):
    """Imports a script from benchmarks/ by its name."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module
