"""A real, throwaway Postgres server on loopback, for tests and benchmarks."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

PASSWORD = "throwaway-s3cret"


def binaries():
    """The folder that holds the server's programs, or None."""
    found = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return Path(found).resolve().parent if found else debian[-1].parent if debian else None


class PostgresServer:
    def __init__(self, folder, primary=None):
        """With `primary`, this server is its standby."""
        self.folder = Path(folder)
        # Postgres refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://interlock:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        if primary:
            self._run("pg_basebackup", "-d", primary.url, "-R", "-c", "fast", "--no-sync")
        else:
            (self.folder / "password").write_text(PASSWORD)
            (self.folder / "password").chmod(0o644)
            options = "-U interlock -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
            self._run("initdb", *options.split())
        with open(self.folder / "data/postgresql.conf", "a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            settings.write("unix_socket_directories = ''\nmax_connections = 200\n")

    def _run(self, program, *arguments):
        command = [binaries() / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self.user, capture_output=True, text=True)
        if done.returncode:
            log = self.folder / "log"
            raise RuntimeError(f"{program} failed: {done.stderr}{log.read_text() if log.exists() else ''}")

    def start(self):
        self._run("pg_ctl", "-w", "-l", "log", "start")

    def stop(self, mode="fast"):
        """Stop the server if it is running. The mode "immediate" is a crash."""
        if (self.folder / "data/postmaster.pid").exists():
            self._run("pg_ctl", "-w", "-m", mode, "stop")

    def promote(self):
        self._run("pg_ctl", "-w", "promote")

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def sql(self, statement, url=None):
        import psycopg

        with psycopg.connect(url or self.url, autocommit=True) as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def drop_connections(self):
        self.sql("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
            WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()""")

    def empty_url(self):
        """The URL of a new, empty schema."""
        schema = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def empty_database(self):
        """The URL of a new database, for a test that changes its settings or its public schema."""
        name = f"test_{uuid.uuid4().hex}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url.removesuffix("postgres") + name

    def new_role(self, url):
        """The name of a new role that has no rights, and this URL with that role as its user."""
        role = f"role_{uuid.uuid4().hex}"
        self.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        return role, url.replace("//interlock:", f"//{role}:")


@contextmanager
def running_postgres(primary=None):
    """Start a server, and afterwards remove it with all its data."""
    if binaries() is None:
        raise RuntimeError("Postgres is not installed: initdb was not found")
    with tempfile.TemporaryDirectory(prefix="interlock-postgres-") as folder:
        server = PostgresServer(folder, primary)
        try:
            server.start()
            yield server
        finally:
            server.stop("immediate")


@pytest.fixture(scope="session")
def postgres_server():
    if binaries() is None:
        pytest.skip("Postgres is not installed: initdb was not found")
    if find_spec("psycopg") is None:
        pytest.skip('the "postgres" extra is not installed')
    with running_postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.empty_url()


@contextmanager
def lossy_proxy(port, markers):
    """Passes everything on, but hangs up in place of the answer to a request that holds a marker."""

    class Relay(BaseRequestHandler):
        def handle(self):
            client, lose = self.request, False
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                    if source is client:
                        lose = lose or bool(markers and markers[0] in data and markers.pop(0))
                        server.sendall(data)
                    elif not lose:
                        client.sendall(data)
                    elif data.endswith(b"Z\0\0\0\5I"):  # ready for a query: it has committed
                        return

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.05,)).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()
