"""When a run's workflow must wake it. This is Temporal's stand-in for `recover`, for one run at a time."""

from ...core.chores import has_lifted_write
from ...core.commands.notifying import next_notice
from ...core.runs.run import Run
from ...core.runs.waits import deadlines_of
from ...core.tasks.requests import Task

HOLD_LOOK_SECONDS = 30.0  # the longest pause between two looks at whether a hold has been lifted
_STUCK_SECONDS = 60.0  # the longest pause before another try at something that is overdue


def must_resume(run: Run) -> Task[bool]:
    """Whether the run is due, is no longer held, or was left working by a worker that died."""
    left = _to_deadline(run)
    if run.status == "running" or (left is not None and left <= 0):
        return True
    return (yield from has_lifted_write(run.state))


def seconds_to_wake(run: Run, was_woken: bool) -> Task[float | None]:
    """The time until its first deadline, the next try at one of its notices, or the next look at a hold."""
    agent, left = run.state.agent, _to_deadline(run)
    waits = [] if left is None else [_put_off(left) if was_woken else left]  # the wait may outlast its deadline
    if (due := (yield from next_notice(agent, run.id))) is not None:
        waits.append(_put_off(due - agent.clock.now()))
    if any(each.kind == "hold" for each in run.waits):
        waits.append(min(1 + max(agent.clock.now() - run.state.now, 0) / 2, HOLD_LOOK_SECONDS))
    return min(waits, default=None)


def _to_deadline(run: Run) -> float | None:
    now = run.state.agent.clock.now()
    return min((each - now for each in deadlines_of(run.state, run.waits)), default=None)


def _put_off(left: float) -> float:
    """The longer something is overdue, the later it is tried again."""
    return left if left > 0 else min(1 - left, _STUCK_SECONDS)
