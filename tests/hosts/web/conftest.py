import pytest
from support.office import Office


@pytest.fixture
def office():
    return Office()
