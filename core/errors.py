"""The errors that interlock raises, and those that a tool raises."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager

log = logging.getLogger("interlock")


class InterlockError(Exception):
    """Base of every error whose message is meant for the user as it stands."""


class GraphError(InterlockError):
    """A graph breaks a rule. The message shows the offending path and a fix."""


class DefinitionError(InterlockError, ValueError):
    """A tool, policy, model or agent is defined wrongly."""


class MissingExtra(InterlockError, ImportError):
    """A feature needs an optional dependency."""


class PastLimit(InterlockError):
    """Judging a call would take more work than a stated limit allows, so it is denied."""


class RunBusy(InterlockError):
    """Another worker holds the run."""


class RunNotFound(InterlockError, LookupError):
    """No such run exists, or it belongs to another tenant."""


class CommandRefused(InterlockError):
    """The command does not apply to the run as it stands. Nothing was changed."""


class NotPermitted(CommandRefused):
    """The person named in `by=` may not give this command."""


class StaleApproval(CommandRefused):
    """The approval was answered, has expired, or no longer describes the call."""


class GraphChanged(CommandRefused):
    """The run was left under a different graph."""


class StorageError(InterlockError):
    """The checkpointer failed. The run stopped before any unrecorded effect, and can be resumed."""


class DamagedJournal(StorageError):
    """One run's stored events cannot be read. The checkpointer itself works."""


class HoldLost(RunBusy):
    """This worker's hold lapsed and another took the run, so its append was refused."""


class Retryable(Exception):
    """Raised by a tool: this attempt did nothing, and another may succeed."""

    def __init__(self, message: str, retry_after: float | None = None, *, code: str = "unavailable") -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.code = code


class Terminal(Exception):
    """Raised by a tool: this attempt did nothing, and trying again will not help."""

    def __init__(self, message: str, *, code: str = "refused") -> None:
        super().__init__(message)
        self.code = code


class Unconfirmed(Exception):
    """Raised by a remote write that may have acted. Its message goes to the person who must find out."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into one line that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(f'{feature} needs the "{extra}" extra: pip install "PATH_TO_INTERLOCK[{extra}]"') from error


def suggestion(wrong: str, known: Collection[str]) -> str:
    """The end of an error about a misspelt name."""
    from difflib import get_close_matches

    close = get_close_matches(wrong, known, n=1)
    return f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known) or 'none'}."
