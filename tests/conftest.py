import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public test data, which is not part of the project."""
    folder = os.environ.get("INTERLOCK_DATA")
    if not folder:
        pytest.skip("INTERLOCK_DATA does not name the folder of public test data")
    return Path(folder)
