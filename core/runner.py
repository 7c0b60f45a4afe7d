"""The loop itself: run a node, journal what it says, take the edge that the table gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import GeneratorType
from typing import Any

from . import events as e
from .codec import decode, is_event
from .definition import Definition
from .errors import GraphError, HoldLost, InterlockError, RunBusy, StorageError, log
from .graph import STATUSES, Edge, Step
from .journal import Journal, fold
from .observer import Observer
from .plain import plain
from .principal import check_name
from .requests import Interrupted, Invoke, Join, Stored, T, Task, Unaffordable, Unsettled
from .scheduler import Scheduler
from .sending import leave
from .signatures import CALLBACK_TIMEOUT
from .storage import Hold

# A budget bounds a cycle only by what the cycle spends. This bounds one that spends nothing.
MAX_IDLE_STEPS = 20_000


class Runner:
    """One worker's hold on one run."""

    def __init__(self, journal: Journal, parent: Runner | None) -> None:
        self.journal, self.state, self.parent = journal, journal.state, parent
        self.scheduler = Scheduler(journal, self, self._record)
        self.graph = self.state.agent.graph
        self.halted = False  # the command wants no node run
        self.gone = False  # the worker has let go, so its sub-agents must too
        self._begun = False
        self._progress, self._idle = 0, 0

    @classmethod
    def open(
        cls, agent: Definition, run_id: str, observers: Sequence[Observer] = (), parent: Runner | None = None
    ) -> Task[Runner]:
        """Lock the run, known or not, and load it. The caller must `close` it."""
        check_name("A run's id", run_id)
        store = agent.checkpointer
        hold: Hold = yield Stored(store.acquire, (run_id,))
        try:
            entries = yield Stored(store.read, (run_id,))
            state = fold(agent, run_id, decode(run_id, entries))
        except BaseException:
            yield Stored(store.release, (hold,))
            raise
        everyone = tuple(dict.fromkeys([*agent.observers, *observers]))
        runner = cls(Journal(state, hold, len(entries), everyone), parent)
        state.parent = parent.state if parent else None
        return runner

    def close(self, error: BaseException | None = None) -> Task[None]:
        self.gone = True
        self.scheduler.abandon()
        if error is not None:
            yield from leave(self.journal, error)
        yield Stored(self.state.agent.checkpointer.release, (self.journal.hold,))
        if self._begun:
            self.journal.tell("closed", error)

    def holding(self, work: Callable[[Runner], Task[T]]) -> Task[T]:
        """Do the work, and then close whatever happens."""
        try:
            result = yield from work(self)
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self.close(error)
            raise
        yield from self.close()
        return result

    @property
    def cancelled(self) -> bool:
        return self.journal.hold.cancelled or (self.parent is not None and self.parent.cancelled)

    def advance(self) -> Task[None]:
        """Run until the run stops, and store that."""
        while self.state.stop is None:
            yield from self.step()
        yield from self.finish()

    def finish(self) -> Task[None]:
        yield from self.journal.flush()
        # A cancel can arrive as late as the last append.
        if self.cancelled and self.state.status not in ("cancelled", "needs_reconciliation"):
            yield from self._cancel()
            yield from self.journal.flush()

    def step(self) -> Task[Edge | None]:
        """Run the current node and take its edge. Gives None if the run stopped without one."""
        state = self.state
        if self.parent and self.parent.gone:
            raise HoldLost(f"The worker of run {self.parent.state.id} has let it go.")
        try:
            if self.halted or (self.cancelled and not self._unfinished()):
                yield from self._cancel()
                return None
            if not self._begun:
                yield from self._begin()
            state.cache.pop("step", None)
            role = self.graph.roles[state.node]
            step = self.graph.nodes[state.node](state)
            if type(step) is GeneratorType:
                step = yield from self.scheduler.run(step, role)
            self._accept(step, role)
            if self.cancelled:
                yield from self._cancel()
                return None
            edge = self.graph.router.route(state, step.outcome)
            stop = self._stop_for(edge, step) if edge.target in STATUSES else None
        except (StorageError, RunBusy):
            raise
        except Exception as error:
            yield from self._break_off(error)
            return None
        if stop:
            yield from self._stop(stop, edge)
        else:
            self.journal.move(edge)
        return edge

    def _unfinished(self) -> bool:
        """Whether `execute` has a write or a sub-agent to settle, which outranks a cancel."""
        return self.graph.roles.get(self.state.node) == "execute" and any(
            record.doubts or record.child for record in self.state.open.values()
        )

    def _begin(self) -> Task[None]:
        state = self.state
        self._begun = True
        self.journal.tell("opened", self.parent and self.parent.state)
        if state.agent.deps:
            state.deps = yield from self.scheduler.run(_once(_making_deps(state.agent.deps, state.principal)))
        elif state.parent:
            state.deps = state.parent.deps

    def _accept(self, step: Any, role: str | None) -> None:
        state = self.state
        if type(step) is not Step or step.outcome not in self.graph.outcomes[state.node]:
            got = getattr(step, "outcome", step)
            raise GraphError(f"it returned {got!r:.80}, which is not a Step with one of its declared outcomes")
        for event in step.events:
            self._record(event, role)
        progress = state.usage.turns + state.usage.calls
        self._idle = self._idle + 1 if progress == self._progress else 0
        self._progress = progress
        if self._idle > MAX_IDLE_STEPS:
            raise GraphError(f"{MAX_IDLE_STEPS} steps went by without a model turn or a call")

    def _record(self, event: e.Event, role: str | None) -> None:
        if role != "execute" and type(event) in (e.CallFinished, e.CallSetAside):
            record = self.state.open.get(event.call)  # type: ignore[attr-defined]
            if record and (record.doubts or record.running or record.child):
                raise GraphError(f"only execute can finish {record.id}, which has already started")
        if role is None:
            if not is_event(event) or event.confers_authority:
                raise GraphError(f"it may not journal a {type(event).__name__}; use Recorded(name, value)")
            # What a node reads back must be what a restart would read back.
            event = type(event)(**plain(vars(event)))
        self.journal.record(event)

    def _stop_for(self, edge: Edge, step: Step[str]) -> e.Stopped:
        """The node explains a stop, unless a guard caused it."""
        state, reason, detail = self.state, step.reason or step.outcome, step.detail
        if edge.guard:
            given = getattr(edge.guard, "reason", "guard")
            reason = given(state) if callable(given) else given
            explain = getattr(edge.guard, "explain", None)
            detail = explain(state) if explain else f"It stopped because {edge.sentence}."
        detail = detail or f'{edge.source} returned "{edge.outcome}".'
        output = step.output
        if output is None and edge.target == "completed" and state.reply:
            output = state.reply.text
        if output is None and edge.target == "needs_user_input":
            output = detail
        output = state.draft if output is None else output
        resumable = step.resumable and edge.target == "failed"
        return e.Stopped(edge.target, str(reason), str(detail), edge.source, plain(output), resumable)

    def _break_off(self, error: Exception) -> Task[None]:
        """Stop where no edge can: in the middle of a step."""
        node = self.state.node
        if self.cancelled or isinstance(error, Unsettled):
            return (yield from self._cancel())
        if isinstance(error, Interrupted | Unaffordable):
            limit = str(error) if isinstance(error, Unaffordable) else "seconds"
            stop = e.Stopped(
                "budget_exceeded", limit, f"The budget's {limit} ran out during {node}.", node, self.state.draft
            )
        else:
            log.warning("The step %s of run %s raised %r", node, self.state.id, error)
            log.debug("Its traceback:", exc_info=error)
            # The text of a foreign error can hold secrets, so only the log gets it.
            cause = error if isinstance(error, InterlockError) else f"it raised {type(error).__name__}"
            stop = e.Stopped("failed", "step_error", f"The step {node} failed: {cause}.", node, resumable=True)
        yield from self._stop(stop)

    def _cancel(self) -> Task[None]:
        node = self.state.stop.node if self.state.stop else self.state.node
        yield from self._stop(e.Stopped("cancelled", "cancelled", "It was cancelled.", node))

    def _stop(self, stop: e.Stopped, edge: Edge | None = None) -> Task[None]:
        state = self.state
        try:
            yield from self.scheduler.run(_once(Join()))
        except (StorageError, RunBusy):
            raise
        except Exception as error:  # its call stays open, to be taken up again or skipped
            log.warning("A call of run %s raised %r as the run was stopping", state.id, error)
        if edge:  # only now, so that no commit holds the edge without the stop
            self.journal.move(edge)
        if state.in_doubt:
            if stop.status != "needs_reconciliation":
                detail = "A write may or may not have happened."
                stop = replace(stop, status="needs_reconciliation", reason="unknown_write", detail=detail)
        elif stop.status not in ("paused_for_approval", "needs_reconciliation") and not stop.resumable:
            for call in [*state.open, *state.aside]:
                message = f"It was not run: the run stopped as {stop.status}."
                self.journal.record(e.failure(call, "skipped", stop.status, message))
        self.journal.tick()
        self.journal.record(stop)


def _making_deps(deps: Callable[..., Any], principal: object) -> Invoke:
    # Settling an unknown write needs them, and that outranks a cancel and the deadline.
    return Invoke(deps, (principal,), timeout=CALLBACK_TIMEOUT, outlasts_cancel=True, outlasts_deadline=True)


def _once(request: object) -> Task[Any]:
    return (yield request)
