"""One call of the graph: its hold on the run, and what each LangGraph node does with it."""

import time
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Overwrite, StateSnapshot, interrupt

from ...core import commands
from ...core.agent import Agent
from ...core.commands import dispatch
from ...core.errors import CommandRefused, DefinitionError, RunBusy, RunNotFound
from ...core.graph.statuses import PAUSES
from ...core.principal import ANONYMOUS
from ...core.runs.access import check_answers, check_sees
from ...core.runs.run import Run, run_of
from ...core.runtime.changes import check_agent
from ...core.runtime.resuming import go_on, resume
from ...core.runtime.runner import Runner
from ...core.tasks.drivers import WaitForJob
from ...core.tasks.requests import T, Task
from . import answers, conversation

_BUSY_SECONDS = 0.5  # an async stream that was just left lets go a few turns of the loop later
_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", "|": "%7C"})


def node_name(name: str) -> str:
    """LangGraph keeps `:` and `|` for itself."""
    return name.translate(_ESCAPES)


class Invocation:
    """LangGraph's state says only which node to try. If the journal is elsewhere, that node sends it there."""

    def __init__(self, agent: Agent, config: RunnableConfig) -> None:
        settings = config["configurable"]
        if settings.get("thread_id") in (None, ""):
            raise DefinitionError(
                'The graph needs a thread, by which it knows its run: pass {"configurable": {"thread_id": "..."}}.'
            )
        self._agent = agent
        self._thread = self._run_id = str(settings["thread_id"])
        self._by = None if settings.get("principal") is None else answers.principal(settings["principal"])
        self._context = settings.get("context")
        self.nested = "__pregel_task_id" in settings
        path = config["metadata"].get("langgraph_path", ())
        # The branches of a `Send` share a node's name, and differ in their number.
        self._branch = "".join(f"#{part}" for part in path if type(part) is int)
        self._runner: Runner | None = None
        self._waited_for: set[str] = set()
        self._going = False  # whether this call has set the run going
        self._stopped: Run | None = None  # as this call left it
        self._answer: Any = None  # one that came when LangGraph had no interrupt open
        self._refused: str | None = None
        self._in_node = self._ended = False

    def admit(self, input: object) -> Task[None]:
        """Turn a stranger away before LangGraph stores their message, where it would pass for the principal's."""
        if not self.nested and input is not None and not (isinstance(input, Command) and not input.update):
            state = (yield from self._hold()).state
            if state.events:
                check_answers(state, self._by or state.principal, None, "reply")

    def continues(self, input: object) -> bool:
        return not self.nested and (input is None or (isinstance(input, Command) and not (input.update or input.goto)))

    def reenter(self, input: Command[Any] | None, saved: StateSnapshot | None) -> object:
        """LangGraph ignores an input for which it has nothing waiting, as after a restart. Then we start afresh."""
        if saved and (saved.interrupts if input else saved.tasks):
            return input
        self._answer = answers.unaddressed(input.resume) if input else None
        return {"messages": []}

    def node(self, namespace: str, work: Task[T]) -> Task[T]:
        if self.nested and self._runner is None:
            # The namespace ends with this node, and each part has a task's id, which a replay changes.
            place = "/".join(part.partition(":")[0] for part in namespace.split("|")[:-1])
            self._run_id = f"{self._thread}/{place}{self._branch}"
        self._in_node = True
        try:
            result = yield from work
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self._let_go(error)
            raise
        finally:
            self._in_node = False
        if self._ended:
            yield from self.end()
        return result

    def end(self) -> Task[None]:
        """LangGraph has finished, or given up between two nodes. A node that is still running lets go itself."""
        self._ended = True
        if self._runner and not self._in_node:
            runner, self._runner = self._runner, None
            yield from runner.holding(lambda held: held.journal.flush())

    def receive(self, messages: list[AnyMessage]) -> Task[Command[Any]]:
        answer, self._answer = self._answer, None
        return (yield from self._go_on(answer, messages))

    def step(self, messages: list[AnyMessage], node: str) -> Task[Command[Any]]:
        runner = self._runner or (yield from self._hold())
        state, reopened = runner.state, not self._going
        if reopened:
            yield from self._set_going(runner)
        if state.stop is None and state.position.node == node:
            epoch, made = state.calls.version, state.calls.just_made
            yield from runner.step()
            # Reopening voided the permits. Renewed by a trip round the graph, they would meet a breakpoint for ever.
            if reopened and runner.graph.roles[node] == "execute":
                while state.stop is None and state.calls.open and state.calls.version == epoch:
                    yield from runner.step()
            # LangGraph may now hand control to its caller, who can take any time, so a receipt is stored first.
            if state.calls.just_made not in (made, None):
                yield from runner.journal.flush()
        return (yield from self._next(runner, messages))

    def pause(self, messages: list[AnyMessage]) -> Task[Command[Any]]:
        """One interrupt to a task: LangGraph keeps a task's answers, so a refused one is followed by a new task."""
        run = self._stopped
        if run is None:
            state = (yield from self._hold()).state
            check_sees(state, self._by)
            run = run_of(state)
        try:
            answer = interrupt(answers.question(run, self._refused))
        except GraphInterrupt:
            expired = any(each.expires_at <= run.state.now for each in run.approvals)
            if self._stopped or (run.status in PAUSES and not expired):
                raise
            answer = None
        return (yield from self._go_on(answer, messages))

    def ending(self, messages: list[AnyMessage], status: str) -> Task[Command[Any]]:
        # Reached by a replay or a jump, it may not be how the run has ended.
        if self._stopped is None and (onward := (yield from self._go_on(None, messages))).goto != status:
            return onward
        return Command(update=self._update(messages))

    def _go_on(self, answer: object, messages: list[AnyMessage]) -> Task[Command[Any]]:
        """Take in the answer and any new messages. While the run waits, a refusal leaves it waiting, and says why."""
        self._refused = None
        waiting = (yield from self._hold()).state.status in PAUSES
        if answer is not None:
            try:
                parsed = answers.parse(answer)
                if isinstance(parsed, answers.Cancel):
                    yield from self._cancel(parsed)
                else:
                    yield from parsed.record((yield from self._hold()))
            except (CommandRefused, DefinitionError, RunNotFound) as error:
                self._refused = str(error)
        runner = yield from self._hold()
        try:
            yield from self._hear(runner, messages)
        except DefinitionError as error:
            if not waiting:
                raise
            self._refused = str(error)
        yield from self._set_going(runner)
        yield from runner.journal.flush()  # LangGraph is about to save this step as done
        return (yield from self._next(runner, messages))

    def _hear(self, runner: Runner, messages: list[AnyMessage]) -> Task[None]:
        state = runner.state
        for said in conversation.unheard(state, messages):
            if state.events:
                yield from dispatch.accept(
                    runner,
                    commands.Reply(
                        run_id=state.id, text=said.text, message_id=said.id, by=self._by, attachments=said.attachments
                    ),
                )
            else:
                yield from dispatch.accept(
                    runner,
                    commands.Start(
                        run_id=state.id,
                        text=said.text,
                        by=self._by or ANONYMOUS,
                        context=self._context,
                        attachments=said.attachments,
                    ),
                )
        if not state.events:
            raise RunNotFound(f"There is no run {state.id}, and messages holds nothing from the user to start one.")

    def _cancel(self, answer: answers.Cancel) -> Task[None]:
        answer.check(self._run_id)
        yield from self._let_go()
        yield from dispatch.dispatch(self._agent.definition, commands.Cancel(run_id=self._run_id, by=answer.by))

    def _set_going(self, runner: Runner) -> Task[None]:
        check_sees(runner.state, self._by)
        check_agent(runner.state)
        if runner.state.stop:
            yield from resume(runner)
        elif not runner.going:  # as after a breakpoint, which is no crash
            yield from go_on(runner, runner.state.position.node)
        self._going = True

    def _next(self, runner: Runner, messages: list[AnyMessage]) -> Task[Command[Any]]:
        state = runner.state
        if state.stop is None:
            return Command(goto=node_name(state.position.node))
        yield from runner.finish()
        yield from self._let_go()
        self._stopped = yield from dispatch.conclude(runner, self._waited_for, None)
        # A node that interrupts can update nothing, so a pause is reported on the way to it.
        return Command(goto=state.status, update=self._update(messages) if state.status in PAUSES else None)

    def _update(self, messages: list[AnyMessage]) -> dict[str, Any]:
        run = self._stopped
        assert run
        update: dict[str, Any] = {"interlock": answers.report(run, self._refused)}
        if not self.nested:
            update["messages"] = conversation.unshown(run.state, messages)
        elif run.status not in PAUSES:
            # A parent takes our whole state as our update, so it must hold only what is new.
            update["messages"] = Overwrite(conversation.unshown(run.state, messages))
        return update

    def _hold(self) -> Task[Runner]:
        until = time.monotonic() + _BUSY_SECONDS
        while self._runner is None:
            try:
                self._runner = yield from Runner.open(self._agent.definition, self._run_id, self._agent.observers)
                self._waited_for = dispatch.waiting_for(self._runner.state)
            except RunBusy:
                if time.monotonic() > until:
                    raise
                yield WaitForJob(0.02)
        return self._runner

    def _let_go(self, error: BaseException | None = None) -> Task[None]:
        runner, self._runner, self._going = self._runner, None, False
        if runner:
            yield from runner.close(error)
