"""OpenTelemetry metrics: tokens, cost and verdicts as runs go, and the queue as it stands in the store.

Every attribute comes from the agent's definition or from a closed list, so no user or model can add a series.
"""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..core import upkeep
from ..core.agent import Agent
from ..core.conversation.model import Model, Prompt, Reply, tokens_in
from ..core.conversation.prices import price_of
from ..core.errors import DefinitionError, log, needs_extra
from ..core.graph.statuses import STATUSES
from ..core.journal import events as e
from ..core.runtime.observer import Observer
from ..core.state.definition import Definition
from ..core.state.run_state import RunState
from ..core.storage import Query
from ..core.tasks.drivers import drive
from ..core.tasks.requests import Invoke
from ..core.turns.asking import cost

with needs_extra("otel", "OpenTelemetry"):
    from opentelemetry import metrics
    from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

MAX_DEPTH = 1_000_000  # the most runs of one status that are counted
# The conventions' own buckets.
_TOKEN_BUCKETS = [4**power for power in range(14)]
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(14)]
_WAITING = [each for each in STATUSES if each != "completed"]
_COPYING = "a fork's copied events are being announced"  # a key of the worker's cache


class Metrics(Observer):
    """Pass it in `compile(observers=[...])`. It uses the global meter provider unless given one."""

    def __init__(self, meter_provider: MeterProvider | None = None) -> None:
        meter = metrics.get_meter("interlock", meter_provider=meter_provider)
        self._provider = meter_provider
        self._watched: dict[str, Definition] = {}
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Number of input and output tokens used.",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "GenAI operation duration.",
            explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS,
        )
        self._cost = meter.create_counter("interlock.cost", "{USD}", "What models' replies cost.")
        self._calls = meter.create_counter("interlock.calls", "{call}", "Calls that ended, by verdict and outcome.")
        self._approvals = meter.create_counter("interlock.approvals", "{event}", "Approvals asked for and answered.")
        self._unknown = meter.create_counter("interlock.writes.unknown", "{call}", "Writes whose answer was lost.")
        meter.create_observable_gauge("interlock.queue.depth", [self._depths], "{run}", "Runs that wait for a person.")
        meter.create_observable_gauge("interlock.queue.age", [self._ages], "s", "The longest that one has stood still.")

    def watch_queue(self, *agents: Agent) -> None:
        """Report these agents' queues from now on. Each collection reads their store, so one process is enough."""
        if not all(isinstance(each, Agent) for each in agents):
            raise DefinitionError("watch_queue() takes agents, as compile() returns them.")
        self._watched = self._watched | {each.name: each.definition for each in agents}

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        if not (isinstance(invoke.about, Prompt) and self._is_first(state)):
            return invoke
        model = getattr(invoke.function, "__self__", None) or state.agent.model  # a node may consult its own
        return replace(
            invoke,
            function=self._measured(state.agent.name, model, invoke.function),
            async_function=invoke.async_function and self._measured(state.agent.name, model, invoke.async_function),
        )

    def saw(self, state: RunState, item: object) -> None:
        cache = state.worker.cache
        if state.origin.forked and (type(item) is e.RunStarted or item is state.origin.forked):
            cache[_COPYING] = type(item) is e.RunStarted
        if cache.get(_COPYING) or not self._is_first(state):
            return
        match item:
            case e.CallFinished(call, outcome):
                verdict = {"denied": "deny", "invalid": "invalid", "skipped": "none"}.get(outcome, "allow")
                if state.calls.records[call].asked and (verdict != "deny" or item.value["code"].startswith("approval")):
                    verdict = "ask"
                self._calls.add(1, {**_call(state, call), "interlock.verdict": verdict, "interlock.outcome": outcome})
            case e.ApprovalRequested(approval):
                self._count_approval(state, approval, "requested")
            case e.ApprovalEscalated(approval):
                self._count_approval(state, approval, "escalated")
            case e.ApprovalAnswered(approval, granted):
                self._count_approval(state, approval, "granted" if granted else "denied")
            case e.AttemptLost(call) if _first_loss(state, call) is item:
                self._unknown.add(1, _call(state, call))

    def _is_first(self, state: RunState) -> bool:
        """A sub-agent has its parent's observers as well as its own. Only the first counts it for each provider."""
        return state.worker.cache.setdefault((Metrics, self._provider or metrics.get_meter_provider()), self) is self

    def _count_approval(self, state: RunState, approval: str, what: str) -> None:
        call = state.calls.approvals[approval].request.call
        self._approvals.add(1, {**_call(state, call), "interlock.approval.event": what})

    def _measured(self, agent: str, model: Model, function: Callable[..., Any]) -> Callable[..., Any]:
        @contextmanager
        def measuring() -> Iterator[list[Any]]:
            began, ended = time.monotonic(), list[Any]()
            try:
                yield ended
            except BaseException as error:
                ended.append(error)
                raise
            finally:
                try:
                    self._record(agent, model, time.monotonic() - began, ended[0])
                except Exception:
                    log.exception("Measuring a model's reply failed")

        def calling(*args: Any) -> Any:
            with measuring() as ended:
                ended.append(function(*args))
            return ended[0]

        async def awaiting(*args: Any) -> Any:
            with measuring() as ended:
                ended.append(await function(*args))
            return ended[0]

        wrapper: Any = awaiting if inspect.iscoroutinefunction(function) else calling
        wrapper.__self__ = model  # so that another observer can tell the model too
        return wrapper  # type: ignore[no-any-return]

    def _record(self, agent: str, model: Model, seconds: float, ended: Reply | BaseException) -> None:
        """Each bill goes under the model that it is for, which is not the one asked if a fallback answered."""
        asked = _chat(agent, model.provider, model.name)
        failure = {} if isinstance(ended, Reply) else {"error.type": type(ended).__name__}
        self._duration.record(seconds, asked | failure)
        unused = ended.other_charges if isinstance(ended, Reply) else getattr(ended, "charges", ())
        bills = [(_chat(agent, it.provider, it.model), tokens_in([it]), price_of(it).usd) for it in unused]
        if isinstance(ended, Reply):
            bills.append((_chat(agent, *ended.answered_by) if ended.answered_by else asked, *cost(model, ended)))
        for attributes, tokens, usd in bills:
            self._tokens.record(tokens[0], attributes | {"gen_ai.token.type": "input"})
            self._tokens.record(tokens[1], attributes | {"gen_ai.token.type": "output"})
            self._cost.add(usd, attributes)

    def _queues(self) -> Iterator[tuple[Definition, Query, dict[str, str]]]:
        for name, agent in self._watched.items():
            for status in _WAITING:
                query = Query(name, status, waiting=True, limit=MAX_DEPTH)
                yield agent, query, {"gen_ai.agent.name": name, "interlock.status": status}

    def _depths(self, options: CallbackOptions) -> list[Observation]:
        return [Observation(drive(upkeep.count(agent, query)), named) for agent, query, named in self._queues()]

    def _ages(self, options: CallbackOptions) -> list[Observation]:
        found = []
        for agent, query, named in self._queues():
            can_sort = hasattr(agent.checkpointer, "count")
            oldest = drive(upkeep.headers(agent, replace(query, order="oldest", limit=1) if can_sort else query))[-1:]
            found.append(Observation(max(0.0, agent.clock.now() - oldest[0].updated) if oldest else 0.0, named))
        return found


def _chat(agent: str, provider: str, model: str) -> dict[str, str]:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        "gen_ai.agent.name": agent,
    }


def _call(state: RunState, call: str) -> dict[str, str]:
    tool = state.calls.records[call].tool  # the model's own words, unless there is such a tool
    return {"gen_ai.agent.name": state.agent.name, "gen_ai.tool.name": tool if tool in state.agent.tools else "unknown"}


def _first_loss(state: RunState, call: str) -> e.Event | None:
    return next((each for each in state.events if type(each) is e.AttemptLost and each.call == call), None)
