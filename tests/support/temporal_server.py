"""A real, throwaway Temporal server on loopback, and real workers for it."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import pytest

from support import TESTS
from support.waiting import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def environment(**more):
    """Without the settings of any Temporal that the developer uses."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    return {**kept, "TEMPORAL_CONFIG_FILE": os.devnull, **more}


class TemporalServer:
    def __init__(self, database=None):
        self._port, self._database = free_port(), database

    @property
    def address(self):
        return f"127.0.0.1:{self._port}"

    def start_anywhere(self):
        """The server needs several ports, and another test may take one of them first."""
        for _ in range(2):
            with suppress(AssertionError):
                return self.start(seconds=45)
            self.stop()
            self._port = free_port()
        return self.start()

    def start(self, seconds=90):
        command = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self._port)]
        command += ["--db-filename", str(self._database)] if self._database else []
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment()}
        self._process = subprocess.Popen(command, **{**quiet, "stderr": None})
        ready = ["temporal", "operator", "namespace", "describe", "-n", "default", "--address", self.address]
        eventually(lambda: self._process.poll() is not None or subprocess.run(ready, **quiet).returncode == 0, seconds)
        assert self._process.poll() is None, "the Temporal server ended as it started"

    def stop(self):
        self._process.kill()
        self._process.wait()


@contextmanager
def running_temporal(database=None):
    server = TemporalServer(database)
    try:
        server.start_anywhere()
        yield server
    finally:
        server.stop()


def require_temporal():
    if find_spec("temporalio") is None:
        pytest.skip('the "temporal" extra is not installed')
    if shutil.which("temporal") is None:
        pytest.skip("the temporal command is not installed")


def start_worker(address, folder, url, *options, agent="support.hosts:from_environment"):
    return subprocess.Popen(
        [sys.executable, "-m", "interlock", "worker", agent, "--address", address, *options],
        cwd=TESTS,
        env=environment(REFUNDS_FOLDER=str(folder), REFUNDS_URL=url),
        stdout=subprocess.PIPE,
        text=True,
    )


@contextmanager
def supervised_worker(*arguments, **options):
    """A worker that is started again whenever it dies. Gives the list of exit codes so far."""
    workers, codes, lock, over = [start_worker(*arguments, **options)], [], threading.Lock(), threading.Event()

    def supervise():
        while True:
            workers[-1].communicate()
            with lock:
                if over.is_set():
                    return
                codes.append(workers[-1].returncode)
                workers.append(start_worker(*arguments, **options))

    supervisor = threading.Thread(target=supervise)
    try:
        assert workers[0].stdout.readline().startswith("Serving refunds")
        supervisor.start()
        yield codes
    finally:
        with lock:
            over.set()
            workers[-1].kill()
        with suppress(RuntimeError):
            supervisor.join()
