"""Who may do what to a run. A command with no `by=` comes from the application itself."""

from ..errors import NotPermitted, RunNotFound
from ..principal import STAFF, Principal
from ..state.run_state import RunState


def check_tenant(state: RunState, by: Principal | None) -> None:
    if not isinstance(by, Principal | None):
        raise NotPermitted(f"by= takes a Principal, not {by!r:.60}.")
    if not state.events or (by and by.tenant != state.principal.tenant):
        raise RunNotFound(f"There is no run {state.id}.")


def may_answer(by: Principal, principal: Principal, scope: str | None) -> bool:
    """Whether `by` can answer for `scope` on a run of `principal`'s. None stands for the requester."""
    if by.tenant != principal.tenant:
        return False
    return by.id == principal.id if scope is None else by.id != principal.id and scope in by.scopes


def is_customer(person: Principal | None, principal: Principal) -> bool:
    """Whether this is a run's own principal, and not one of the staff. None is the application."""
    return person is not None and person.id == principal.id and STAFF not in person.scopes


def may_see(state: RunState, by: Principal) -> bool:
    """The run's principal, the staff, and anyone whom it has asked for an approval."""
    return any(may_answer(by, state.principal, scope) for scope in (None, STAFF, *state.calls.asked))


def check_sees(state: RunState, by: Principal | None) -> None:
    check_tenant(state, by)
    if by and not may_see(state, by):
        raise NotPermitted(f"{by.id} is neither the principal of run {state.id} nor one who approves for it.")


def check_answers(state: RunState, by: Principal, scope: str | None, action: str) -> None:
    if by is None:
        raise NotPermitted(f"To {action}, by= must name a Principal.")
    check_tenant(state, by)
    if not may_answer(by, state.principal, scope):
        who = f"someone with the {scope} scope, other than the run's own principal"
        raise NotPermitted(f"{by.id} may not {action}: that takes {who if scope else 'the principal of the run'}.")
