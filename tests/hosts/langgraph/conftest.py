import pytest
from support.hosts import SharedBank, refunds

from interlock.checkpointers import Memory


@pytest.fixture
def bank(tmp_path):
    return SharedBank(tmp_path)


@pytest.fixture
def agent(bank):
    return refunds(bank, Memory())
