"""How the hosts treat a run's own principal, who is often a customer and must not read what staff wrote."""

from dataclasses import replace

from ..core.errors import InterlockError, StaleApproval
from ..core.principal import STAFF, Principal
from ..core.runs.run import Run


def is_customer(who: Principal | None, run: Run) -> bool:
    """Whether this is the run's own principal, and not one of the staff. None is the application."""
    return who is not None and who.id == run.principal.id and STAFF not in who.scopes


def without_reviewers(run: Run) -> Run:
    """Take reviewers' names out of the run's own fields. Its journal, and so its calls and events, stay whole."""
    approvals = [replace(each, granted_by=()) for each in run.approvals]
    return replace(
        run, approvals=approvals, next_step="Nothing is left to do." if run.state.position.closed else run.next_step
    )


def for_customer(error: InterlockError) -> InterlockError:
    """The error in words that name no reviewer."""
    if isinstance(error, StaleApproval):
        return StaleApproval("This request was already answered, or has changed or expired.")
    return error


def keeping_scopes(who: Principal, run: Run) -> Principal:
    """The person as a command must name them, so that it leaves the scopes of their own run as they are."""
    return run.principal if (who.id, who.tenant) == (run.principal.id, run.principal.tenant) else who
