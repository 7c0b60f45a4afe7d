"""Workers forked from this process."""

import os
import pickle
import signal
import tempfile
import traceback
import warnings

import pytest

if not hasattr(os, "fork"):
    pytest.skip("this platform cannot fork", allow_module_level=True)


class Child:
    def __init__(self, pid, outcome):
        self.pid, self._outcome = pid, outcome

    def result(self):
        """What the function returned, or "killed"."""
        _, status = os.waitpid(self.pid, 0)
        self.pid = None
        with self._outcome as outcome:
            if os.waitstatus_to_exitcode(status) == -signal.SIGKILL:
                return "killed"
            outcome.seek(0)
            value, error = pickle.load(outcome)
        assert error is None, error
        return value

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            self.result()


def forked(function, *args):
    """Call the function in a copy of this process, which has already paid for its imports."""
    outcome = tempfile.TemporaryFile()  # noqa: SIM115
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if pid := os.fork():
            return Child(pid, outcome)
    try:
        try:
            pickle.dump((function(*args), None), outcome)
        except BaseException:
            pickle.dump((None, traceback.format_exc()), outcome)
        outcome.flush()
    finally:
        os._exit(0)
