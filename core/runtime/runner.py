"""The loop itself: run a node, journal what it says, take the edge that the table gives."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any

from ..calls.invoking import CALLBACK_TIMEOUT
from ..calls.state import Size
from ..data.plain import plain
from ..errors import GraphError, HoldLost, RunBusy, StorageError, log
from ..graph.edge import Edge
from ..graph.statuses import ENDINGS, MID_TURN_PAUSES, STATUSES
from ..graph.step import Step, marks_of
from ..journal import events as e
from ..principal import check_name
from ..state.definition import Definition
from ..state.loading import load_cached
from ..storage import Claim, Hold, Letter
from ..tasks.requests import Invoke, Join, Stored, T, Task
from . import stops
from .leaving import leave
from .node_events import checked
from .observer import Observer
from .scheduler import Scheduler
from .writer import Journal

# A budget bounds a cycle only by what the cycle spends. This bounds one that spends nothing.
MAX_IDLE_STEPS = 20_000


class Runner:
    """One worker's hold on one run."""

    def __init__(self, journal: Journal, parent: Runner | None) -> None:
        self.journal, self.state, self.parent = journal, journal.state, parent
        self.scheduler = Scheduler(journal, self)
        self.graph, self._public = self.state.agent.graph, self.state.public
        self.going = False  # this worker has started or resumed the run
        self.took_over = False  # from a worker that died
        self.withdrawn = False  # it is a sub-agent that its principal may no longer use
        self.may_only_cancel = False  # its graph or policy has changed, so no node may run
        self.is_ending = False  # the run is about to end, so its sub-agents are cancelled
        self.is_closed = False  # the worker has let go, so its sub-agents must too
        self.letter: Letter | None = None  # the one that brought its command, if that waited in the mailbox
        self._prepared = False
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
            state = yield from load_cached(agent, run_id)
        except BaseException:
            yield Stored(store.release, (hold,))
            raise
        everyone = tuple(dict.fromkeys([*agent.observers, *observers]))
        runner = cls(Journal(state, hold, everyone), parent)
        state.parent = parent.state if parent else None
        state.worker.has_format_1_claims = hold.has_format_1_claims
        state.worker.size = parent.state.worker.size if parent else Size()
        state.worker.size.bytes += state.tip.chars
        return runner

    def close(self, error: BaseException | None = None) -> Task[None]:
        self.is_closed = True
        self.scheduler.close()
        if error is not None:
            yield from leave(self.journal, error)
        yield Stored(self.state.agent.checkpointer.release, (self.journal.hold,))
        if error is not None:
            yield from self.journal.outbox.abandon(self.state.agent)
        if self.journal.is_opened:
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
        return (
            self.journal.hold.cancelled
            or self.withdrawn
            or (self.parent is not None and (self.parent.is_ending or self.parent.cancelled))
        )

    @property
    def received_at(self) -> float:
        """When this worker's command came."""
        return self.letter.at if self.letter else self.state.now

    def has_mail_before(self, instant: float) -> Task[bool]:
        """Whether another command came before this instant, and still waits in the mailbox."""
        if self.parent:
            return (yield from self.parent.has_mail_before(instant))
        if not self.journal.hold.has_mail:
            return False
        letters: list[Letter] = yield Stored(self.state.agent.checkpointer.mailbox, (self.state.id,))
        earlier = (each for each in letters if each.at < instant and not (self.letter and self.letter.id == each.id))
        return any("command" in json.loads(each.text) for each in earlier)  # a courier keeps its own notes there too

    def commit(self, event: e.Event, claims: Sequence[Claim]) -> Task[None]:
        """Record a command's event, together with ledger rows that cannot conflict."""
        if claims:
            yield from self.journal.commit(event, claims)
        else:
            self.journal.record(event)

    def advance(self) -> Task[None]:
        """Run until the run stops, and store that."""
        while self.state.position.stop is None:
            yield from self.step()
        yield from self.finish()

    def finish(self) -> Task[None]:
        yield from self.journal.flush()
        # A cancel can arrive as late as the last append.
        is_over = self.state.position.has_ended and not self.going
        if self.cancelled and not is_over and self.state.status not in ("cancelled", "needs_reconciliation"):
            yield from self._stop(stops.cancelled(self.state))
            yield from self.journal.flush()

    def step(self) -> Task[Edge | None]:
        """Run the current node and take its edge. Gives None if the run stopped without one."""
        state = self.state
        if self.parent and self.parent.is_closed:
            raise HoldLost(f"The worker of run {self.parent.state.id} has let it go.")
        edge: Edge | None = None
        try:
            step = None if self.may_only_cancel or self.cancelled else (yield from self._run_node())
            edge, stop = (None, stops.cancelled(state)) if step is None or self.cancelled else self._route(step)
        except (StorageError, RunBusy):
            raise
        except Exception as error:
            stop = stops.cancelled(state) if self.cancelled else stops.broken_off(error, state)
        if stop:
            yield from self._stop(stop, edge)
        elif edge:
            self.journal.move(edge)
        return edge

    def _run_node(self) -> Task[Step[str]]:
        state, position = self.state, self.state.position
        if (kept := position.returned) and (kept.node, kept.hops) == (position.node, position.hops):
            return Step(kept.outcome, **kept.explanation)
        if not self._prepared:
            yield from self._prepare()
        state.worker.cache.pop("step", None)
        role = self.graph.roles[position.node]
        step: Step[str] = self.graph.nodes[position.node](self._public)
        if isinstance(step, GeneratorType):
            step = yield from self.scheduler.run(step, role)
        self._accept(step, role)
        return step

    def _route(self, step: Step[str]) -> tuple[Edge, e.Stopped | None]:
        state = self.state
        try:
            edge = self.graph.router.route(self._public, state.position.node, step.outcome)
            return edge, stops.along(edge, step, state) if edge.target in STATUSES else None
        except Exception:
            explanation = plain({name: getattr(step, name) for name in ("reason", "detail", "output", "resumable")})
            self.journal.record(e.Returned(state.position.node, state.position.hops, step.outcome, explanation))
            raise

    def _prepare(self) -> Task[None]:
        """Tell the observers that the run is open, and make its `deps`. This comes before any node or tool runs."""
        state = self.state
        if not self.journal.is_opened:
            self.journal.is_opened = True
            self.journal.tell("opened", state.parent)
        if state.agent.deps:
            state.worker.deps = yield from self.scheduler.run(_once(_making_deps(state.agent.deps, state.principal)))
        elif state.parent:
            state.worker.deps = state.parent.worker.deps
        self._prepared = True

    def _accept(self, step: Any, role: str | None) -> None:
        state = self.state
        if type(step) is not Step or step.outcome not in self.graph.outcomes[state.position.node]:
            got = getattr(step, "outcome", step)
            raise GraphError(f"it returned {got!r:.80}, which is not a Step with one of its declared outcomes")
        for event in step.events:
            self.record(event, role)
        usage = state.spending.usage
        progress = usage.turns + usage.calls
        self._idle = self._idle + 1 if progress == self._progress else 0
        self._progress = progress
        if self._idle > MAX_IDLE_STEPS:
            raise GraphError(f"{MAX_IDLE_STEPS} steps went by without a model turn or a call")

    def record(self, event: e.Event, role: str | None) -> None:
        """Journal an event from a node that has this role, if the node may emit it."""
        if role is None or role == "propose" or isinstance(event, e.CallFinished):
            event = checked(self.state, event, role)
        self.journal.record(event)

    def _stop(self, stop: e.Stopped, edge: Edge | None = None) -> Task[None]:
        """No call is left running; an unknown write outranks any other stop; and an ending leaves no call open."""
        state = self.state
        final = stop.status not in MID_TURN_PAUSES and not stop.resumable
        try:
            yield from self._wind_up(final)
        except (StorageError, RunBusy):
            raise
        except Exception as error:  # its call stays open, to be taken up again or skipped
            log.warning("A call of run %s raised %r as the run was stopping", state.id, error)
            if final and any(each.child and each.child.status == "running" for each in state.calls.open.values()):
                stop, final = stops.broken_off(error, state), False
        if edge:  # only now, so that no commit holds the edge without the stop
            self.journal.move(edge)
        if state.has_unknown_write and stop.status != "needs_reconciliation":
            stop = stops.unknown_write(stop.node)
        if final and not state.has_unknown_write:
            for result in stops.skipped(state, stop.status, f"the run stopped as {stop.status}"):
                self.journal.record(result)
            for wait in list(state.nodes.open_waits.values()):
                if stop.status in ENDINGS or "answer" in wait.commands:  # a procedure's timer runs on in a question
                    self.journal.record(e.WaitLapsed(wait.id))
        stop = stops.amended(stop, state)
        self.journal.tick()
        self.journal.record(stop)

    def _wind_up(self, final: bool) -> Task[None]:
        self.is_ending = final
        yield from self.scheduler.run(_once(Join()))
        state = self.state
        if final and (begun := [each.id for each in state.calls.held.values() if each.has_begun]):
            self.journal.record(e.CallsReleased(begun))
        unsettled = (each for each in state.calls.open.values() if each.id not in state.worker.investigated)
        if any(each.attempts.unknown for each in unsettled) or (
            final and any(it.child for it in state.calls.open.values())
        ):
            if not self._prepared:
                yield from self._prepare()
            for function in self.graph.nodes.values():
                if wind_up := marks_of(function).wind_up:
                    yield from self.scheduler.run(wind_up(self.state, final), "execute")


def _making_deps(deps: Callable[..., Any], principal: object) -> Invoke:
    # Settling an unknown write needs them, and that outranks a cancel and the deadline.
    return Invoke(deps, (principal,), timeout=CALLBACK_TIMEOUT, outlasts_cancel=True, outlasts_deadline=True)


def _once(request: object) -> Task[Any]:
    return (yield request)
