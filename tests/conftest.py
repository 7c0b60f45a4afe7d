import os
import signal
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import TESTS
from support.browser import browser  # noqa: F401
from support.drivers import Awaited
from support.postgres_server import postgres_server, postgres_url  # noqa: F401
from support.refunds import SETTINGS, Stage
from support.teller import Teller
from support.writes import build

from interlock.checkpointers import Memory, Postgres, SQLite

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The processes that tests start import the helpers too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))

# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of public test data, which is not part of the project."""
    folder = os.environ.get("INTERLOCK_DATA")
    if not folder:
        pytest.skip("INTERLOCK_DATA does not name the folder of public test data")
    return Path(folder)


@pytest.fixture
def teller():
    return Teller()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_store(request, tmp_path):
    if request.param == "postgres":
        store = Postgres(request.getfixturevalue("postgres_url"))
    else:
        store = SQLite(tmp_path / "runs.db") if request.param == "sqlite" else Memory()
    yield store
    store.close()


@pytest.fixture(params=["sync", "async"])
def make(request):
    """`build`, once for each driver."""
    return build if request.param == "sync" else lambda *args, **options: Awaited(build(*args, **options))


@pytest.fixture(params=["sqlite", "postgres"])
def connect(request, tmp_path):
    """Makes stores on one database, each of which stands for a worker."""
    if request.param == "sqlite":
        kind = partial(SQLite, tmp_path / "runs.db")
    else:
        kind = partial(Postgres, request.getfixturevalue("postgres_url"))
    with ExitStack() as stores:
        yield lambda **options: stores.enter_context(closing(kind(**options)))


@pytest.fixture(params=SETTINGS)
def stage(request, tmp_path):
    return Stage(request.param, tmp_path)


def pytest_sessionfinish(session):
    """In CI everything is installed, so a skip hides a test that should have run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("INTERLOCK_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
