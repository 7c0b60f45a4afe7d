"""A store that has keys keeps every rule of a checkpointer."""

from functools import partial

import pytest
from support.stores import open_postgres, open_sealed, open_sqlite

from interlock.testing import check_checkpointer, checkpointer_rules


@pytest.mark.parametrize("rule", checkpointer_rules())
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_rules(kind, rule, request, tmp_path):
    if kind == "sqlite":
        open_store = partial(open_sqlite, tmp_path)
    else:
        open_store = partial(open_postgres, request.getfixturevalue("postgres_server").url)
    check_checkpointer(partial(open_sealed, open_store), rules=[rule])
