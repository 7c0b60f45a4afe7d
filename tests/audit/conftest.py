from contextlib import closing

import pytest
from support.bank import Bank
from support.company import company, fill
from support.tampering import Database

from interlock.checkpointers import Key, Sealed


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    return Database(request.getfixturevalue("postgres_url") if request.param == "postgres" else tmp_path / "runs.db")


@pytest.fixture
def key():
    return Key(Key.generate())


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def store(database, key):
    with closing(Sealed(database.open(), key)) as sealed:
        yield sealed


@pytest.fixture
def agent(bank, store):
    """An agent on a sealed store, which it has filled."""
    fill(filled := company(bank, store))
    return filled
