"""One call of the graph: its hold on the run, and what each LangGraph node does with it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command as GraphCommand
from langgraph.types import Overwrite, StateSnapshot, StateUpdate, interrupt

from ...core.agent import Agent
from ...core.chores import has_lifted_write
from ...core.commands import Command, Reply, Resume, Signal, Start, dispatch, mailbox
from ...core.data.plain import digest
from ...core.errors import CommandRefused, DefinitionError, RunBusy, RunNotFound
from ...core.graph.statuses import PAUSES, STATUSES
from ...core.journal.events import Moved, Recorded, ScopesChanged
from ...core.principal import ANONYMOUS, SIGNAL, Principal, new_id
from ...core.runs.access import check_answers, check_sees, may_answer
from ...core.runs.run import Run, run_of
from ...core.runs.viewing import get, shown_to
from ...core.runs.waits import check_still_waits, is_due
from ...core.runtime.changes import check_agent
from ...core.runtime.resuming import go_on, limit_scopes
from ...core.runtime.runner import Runner
from ...core.state.loading import load
from ...core.state.run_state import RunState
from ...core.tasks.drivers import WaitForJob
from ...core.tasks.requests import T, Task
from . import answers, conversation
from .caller import Caller, is_owned_by
from .conversation import UserMessage

_BUSY_SECONDS = 0.5  # an async stream that was just left lets go a few turns of the loop later
_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", "|": "%7C"})
_REFUSALS = (CommandRefused, DefinitionError, RunNotFound)
_LEFT = "langgraph.left"  # journaled when LangGraph stops between two nodes, which tells that from a crash
_RESENT = "The run is still working on the same message, so this one was taken as sent twice."

Next = GraphCommand[Any]


def node_name(name: str) -> str:
    """LangGraph keeps `:` and `|` for itself."""
    return name.translate(_ESCAPES)


class Invocation:
    """LangGraph's state says only which node to try. If the journal is elsewhere, that node sends it there."""

    def __init__(self, agent: Agent, caller: Caller) -> None:
        self.caller, self._agent, self._by = caller, agent, caller.principal
        self._run_id = caller.run_id(caller.namespace)
        self._state = RunState(self._run_id, agent.definition)  # as the call found it
        self._runner: Runner | None = None
        self._going = False  # whether this call has set the run going
        self._stopped: Run | None = None  # as this call left it
        self._resume_value: object = None  # one that came when LangGraph had no interrupt open
        self._writes = False  # whether the call adds to LangGraph's state
        self._first_tag: str | None = None  # marks the messages that may start the run, if there is none
        self._refused: str | None = None
        self._in_node = self._ended = False

    # Before LangGraph reads or stores anything.

    @property
    def owner(self) -> Principal:
        """The run's principal, or who would be that if this call started the run."""
        return self._state.principal if self._state.events else self._by or ANONYMOUS

    def look(self, to_write: bool = False) -> Task[None]:
        """Read the run without its lock, and raise unless the caller may see it, or write to its thread."""
        self._writes = to_write
        with suppress(RunNotFound):
            self._state = yield from load(self._agent.definition, self._run_id)
        self._check_access(self._state)

    def admit(self, input: object) -> Task[None]:
        """Turn a stranger away before LangGraph streams the thread to them, or stores their message."""
        if self.caller.is_nested:
            return (yield from self.look()) if self._by else None
        is_command = isinstance(input, GraphCommand)
        self._writes = bool(input.update) if isinstance(input, GraphCommand) else input is not None
        value = answers.without_interrupt_id(getattr(input, "resume", None)) if is_command else None
        try:
            self._state = (yield from self._hold()).state
        except RunBusy:
            yield from self.look(self._writes)
            yield from self._leave_for_the_worker(value)
            raise
        if self._by is None and (sender := answers.sender(value)):
            is_event = isinstance(value, dict) and Signal.name in value
            if not (is_event and self._state.events and may_answer(sender, self._state.principal, SIGNAL)):
                check_sees(self._state, sender)  # nobody else is named, so the result goes to them

    def _leave_for_the_worker(self, value: object) -> Task[None]:
        """A cancel or an event must reach the run, though another caller holds it."""
        agent = self._agent.definition
        try:
            command = self._command_of(value, self._state)
            yield from command.prepare(agent)
            if not command.can_wait(agent):
                return
            if command.by:
                check_answers(self._state, command.by, SIGNAL, "send an event")
        except _REFUSALS:
            return
        yield from mailbox.give(agent, command, self._agent.observers)
        raise RunBusy(f"Run {self._run_id} is busy. The event is kept: catch the thread up with invoke(None).")

    def _check_access(self, state: RunState) -> None:
        if state.events:
            check_sees(state, self._by)
            if self._writes:
                check_answers(state, self._by or state.principal, None, "reply")

    def may_see(self, saved: StateSnapshot) -> bool:
        """Whether a checkpoint is for this caller, and not left over from another person's deleted run."""
        if self.caller.namespace or not saved.created_at:
            return True
        if self._state.events:
            return is_owned_by(saved, self.owner) is not False
        return self._by is None or bool(is_owned_by(saved, self._by))

    def must_erase(self, saved: StateSnapshot) -> bool:
        """Whether the call takes over a thread that holds another person's conversation."""
        is_owned = is_owned_by(saved, self.owner)
        if not saved.created_at or is_owned or (is_owned is None and self._state.events):
            return False
        if self.caller.is_replay or not (self._state.events or self._writes):
            raise RunNotFound(f"There is no run {self._run_id} with this checkpoint.")
        return True

    def prepare(self, input: Any, saved: StateSnapshot | None) -> object:
        """The input as LangGraph must get it: with its messages marked, and never one that LangGraph would ignore."""
        if self.caller.is_nested:
            if isinstance(input, dict) and "messages" in input:
                return {**input, "messages": conversation.with_ids(input["messages"], digest(self.caller.namespace))}
            return input
        self._find_first_tag(saved)
        if not (self._state.events or self._first_tag):
            raise RunNotFound(f"There is no run {self._run_id}.")
        if input is None:
            return input if saved and saved.tasks else {"messages": []}
        if not isinstance(input, GraphCommand):
            return self._marked(input, saved)
        update = self._marked(input.update, saved)
        if saved and saved.interrupts and (input.resume is not None or input.goto):
            return replace(input, update=update)
        self._resume_value = answers.without_interrupt_id(input.resume)
        if input.goto and input.resume is None and self._state.events:
            return replace(input, update=update)
        # LangGraph has nothing waiting for it, as after a restart, so the graph starts afresh.
        return {"messages": [], **dict(update or {})}

    def prepare_updates(
        self, supersteps: Sequence[Sequence[StateUpdate]], saved: StateSnapshot | None
    ) -> list[list[StateUpdate]]:
        self._find_first_tag(saved)
        return [[StateUpdate(self._marked(each[0], saved), *each[1:]) for each in step] for step in supersteps]

    def _find_first_tag(self, saved: StateSnapshot | None) -> None:
        """Saved messages may start a run only if no run has had them, so a replay revives no deleted run."""
        later = {*map(node_name, self._agent.graph.nodes), *STATUSES}
        if saved and not self.caller.is_replay and "interlock" not in saved.values and later.isdisjoint(saved.next):
            self._first_tag = conversation.latest_tag(saved.values.get("messages", []))
        if self._first_tag is None and self._writes:
            self._first_tag = new_id()

    def _tag(self, state: RunState) -> str | None:
        return conversation.run_tag(state) if state.events else self._first_tag

    def _marked(self, values: Any, saved: StateSnapshot | None) -> Any:
        if not isinstance(values, dict) or "messages" not in values:
            return values
        given, state = values["messages"], self._state
        messages = conversation.with_ids(given.value if isinstance(given, Overwrite) else given, new_id())
        has_history = not (saved and saved.values.get("messages"))
        new, is_resent = conversation.arrivals(
            state, messages, from_parent=False, has_history=has_history, is_replay=False
        )
        self._refused = _RESENT if is_resent else None
        try:
            conversation.check_usable(state, messages, latest_only=False)
        except DefinitionError as error:
            self._refused = str(error)
        messages = conversation.marked(messages, new, self._tag(state) or new_id())
        return {**values, "messages": Overwrite(messages) if isinstance(given, Overwrite) else messages}

    # LangGraph's nodes.

    def node(self, namespace: str, work: Task[T]) -> Task[T]:
        if self.caller.is_nested and self._runner is None:
            self._run_id = self.caller.run_id(namespace.rpartition("|")[0])  # the namespace ends with this node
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
            if runner.going and runner.state.stop is None:
                runner.journal.record(Recorded(_LEFT, runner.state.position.node))
            yield from runner.holding(lambda held: held.journal.flush())

    def receive(self, messages: list[BaseMessage]) -> Task[Next]:
        value, self._resume_value = self._resume_value, None
        if not self.caller.is_nested:
            return (yield from self._go_on(value, messages))
        state, self._first_tag = (yield from self._hold()).state, new_id()
        new, is_resent = conversation.arrivals(
            state, messages, from_parent=True, has_history=True, is_replay=self.caller.is_replay
        )
        self._refused = _RESENT if is_resent else None
        return (yield from self._go_on(None, messages, new))

    def step(self, messages: list[BaseMessage], node: str) -> Task[Next]:
        runner = self._runner or (yield from self._hold())
        state, reopened = runner.state, not self._going
        if reopened:
            yield from self._go_on_after_leaving(runner)
            yield from self._hear(runner, messages)
            yield from dispatch.accept(runner, Resume(run_id=state.id, by=self._by))
            self._going = True
        if state.stop is None and state.position.node == node:
            version, made = state.calls.version, state.calls.just_made
            yield from runner.step()
            # Reopening voided the permits. Renewed by a trip round the graph, they would meet a breakpoint for ever.
            if reopened and runner.graph.roles[node] == "execute":
                while state.stop is None and state.calls.open and state.calls.version == version:
                    yield from runner.step()
            # LangGraph may now hand control to its caller, who can take any time, so a receipt is stored first.
            if state.calls.just_made not in (made, None):
                yield from runner.journal.flush()
        return (yield from self._next(runner, messages))

    def pause(self, messages: list[BaseMessage]) -> Task[Next]:
        """Interrupt once. LangGraph keeps a task's resume values, so a refused one is followed by a new task."""
        run, must_go_on = self._stopped, False
        if run is None:
            state = (yield from self._hold()).state
            check_sees(state, self._by)
            run = yield from shown_to(run_of(state), state, state.principal)
            must_go_on = run.status not in PAUSES or any(wait.stale for wait in run.waits) or is_due(state)
            must_go_on = must_go_on or (yield from has_lifted_write(state))
            must_go_on = must_go_on or bool(self._unheard(state, messages))
            if not self.caller.is_nested:  # a timer, for one, has moved it since
                must_go_on = must_go_on or bool(conversation.unshown(state, messages))
        try:
            value = interrupt(answers.interrupt_value(run, self._refused))
        except GraphInterrupt:
            if not must_go_on:
                raise
            value = None
        return (yield from self._go_on(value, messages))

    def ending(self, messages: list[BaseMessage], status: str) -> Task[Next]:
        # Reached by a replay or a jump, it may not be how the run has ended.
        if self._stopped is None and (onward := (yield from self._go_on(None, messages))).goto != status:
            return onward
        return GraphCommand(update=self._update(messages))

    def _go_on(self, value: object, messages: list[BaseMessage], new: list[UserMessage] | None = None) -> Task[Next]:
        """Take in a resume value and new messages. While the run waits, a refusal leaves it waiting, and says why."""
        was_paused = (yield from self._hold()).state.status in PAUSES
        if value is not None:
            try:
                yield from self._give(value)
            except _REFUSALS as error:
                self._refused = str(error)
        runner = yield from self._hold()
        state = runner.state
        yield from self._go_on_after_leaving(runner)
        try:
            conversation.check_usable(state, messages, latest_only=True)
        except DefinitionError as error:
            if value is None and not was_paused:
                raise
            self._refused = str(error)
        try:
            yield from self._hear(runner, messages, new)
        except CommandRefused as error:
            if value is None:
                raise
            self._refused = str(error)
        # A resume value for a run that has ended, such as `close`, must not also set it going.
        if value is None or state.stop is None or (self._refused and state.status in PAUSES):
            yield from dispatch.accept(runner, Resume(run_id=state.id, by=self._by))
        self._going = True
        yield from runner.journal.flush()  # LangGraph is about to save this step as done
        return (yield from self._next(runner, messages))

    def _command_of(self, value: object, state: RunState) -> Command:
        command = answers.command_of(value, self._run_id, self._by)
        if isinstance(command, Signal) and command.can_wait(state.agent):
            check_still_waits(state, command.wait_id)  # an event would be kept, though it may be another run's
        return command

    def _give(self, value: object) -> Task[None]:
        """Record a command as the dispatcher does, and leave the steps that follow to LangGraph."""
        command = self._command_of(value, (yield from self._hold()).state)
        if type(command).prepare is not Command.prepare:  # what it stores is read when the run is next locked
            yield from self._let_go()
            yield from command.prepare(self._agent.definition)
        runner = yield from self._hold()
        state = runner.state
        if isinstance(command, Reply) and state.stop and command.wait_id == conversation.latest_id(state):
            # A question can be named by the id of its message too.
            command = replace(command, wait_id=next((it.id for it in run_of(state).waits), command.wait_id))
        yield from self._go_on_after_leaving(runner)
        runner.journal.outbox.user_waits |= command.user_waits
        yield from dispatch.accept(runner, command)
        if self._by and command.by and self._by.id == command.by.id:
            self._by = replace(self._by, scopes=frozenset(self._by.scopes).intersection(command.by.scopes))
        self._narrow_scopes(runner)

    def _unheard(self, state: RunState, messages: list[BaseMessage]) -> list[UserMessage]:
        unmarked = bool(state.events) and not self.caller.is_nested
        return conversation.unheard(state, messages, self._tag(state), unmarked)

    def _hear(self, runner: Runner, messages: list[BaseMessage], new: list[UserMessage] | None = None) -> Task[None]:
        state = runner.state
        tag = self._tag(state) or ""
        for each in self._unheard(state, messages) if new is None else new:
            fields: dict[str, Any] = {"run_id": state.id, "text": each.text, "attachments": each.attachments}
            command: Command
            if state.events:
                # The sender of a marked message was checked when it arrived, and this caller may be an approver.
                by = None if each.mark == tag and new is None else self._by
                command = Reply(**fields, message_id=each.journal_id(tag), by=by)
            else:
                by = self._by or ANONYMOUS
                command = Start(**fields, message_id=each.journal_id(tag), by=by, context=self.caller.context)
            yield from dispatch.accept(runner, command)
            runner.journal.outbox.user_waits = True
        if not state.events:
            raise RunNotFound(f"There is no run {state.id}, and messages holds nothing from the user to start one.")

    def _go_on_after_leaving(self, runner: Runner) -> Task[None]:
        """Take up a run that LangGraph left, as at a breakpoint, before a command can count that as a crash."""
        state = runner.state
        if state.events and state.stop is None and not runner.going:
            last = next(each for each in reversed(state.events) if not isinstance(each, Moved | ScopesChanged))
            if isinstance(last, Recorded) and last.name == _LEFT:
                yield from go_on(runner, state.position.node)
                yield from runner.journal.flush()  # so that a crash from here on counts

    def _next(self, runner: Runner, messages: list[BaseMessage]) -> Task[Next]:
        state, agent = runner.state, self._agent.definition
        if state.stop is None:
            return GraphCommand(goto=node_name(state.position.node))
        yield from runner.finish()
        yield from self._let_go()
        # The principal can read all that LangGraph saves, so the run is shown as they may see it, whoever calls.
        run = yield from dispatch.conclude(runner, state.principal)
        if runner.journal.hold.has_mail and (yield from mailbox.deliver(agent, run.id)):
            latest = yield from get(agent, run.id, run.principal)
            run = run if latest.status == "running" else latest
        self._stopped = run
        # A node that interrupts can update nothing, so a pause is reported on the way to it.
        return GraphCommand(goto=run.status, update=self._update(messages) if run.status in PAUSES else None)

    def _update(self, messages: list[BaseMessage]) -> dict[str, Any]:
        run = self._stopped
        assert run
        update: dict[str, Any] = {"interlock": answers.report(run, self._refused)}
        if not self.caller.is_nested:
            update["messages"] = conversation.unshown(run.state, messages)
        elif run.status not in PAUSES:
            # A parent takes our whole state as our update, so it must hold only what is new.
            update["messages"] = Overwrite(conversation.unshown(run.state, messages))
        return update

    # The hold.

    def _hold(self) -> Task[Runner]:
        """Lock the run, check the caller, and take from the run the scopes that its principal has lost."""
        until = time.monotonic() + _BUSY_SECONDS
        while self._runner is None:
            if self._agent.definition.procedures and hasattr(self._agent.definition.checkpointer, "mailbox"):
                yield from mailbox.deliver(self._agent.definition, self._run_id)  # these came first
            try:
                runner = yield from Runner.open(self._agent.definition, self._run_id, self._agent.observers)
            except RunBusy:
                if time.monotonic() > until:
                    raise
                yield WaitForJob(0.02)
                continue
            self._runner = runner
            if runner.state.events:
                self._check_access(runner.state)
                check_agent(runner.state)
                self._narrow_scopes(runner)
                try:
                    yield from runner.journal.flush()
                except GeneratorExit:
                    raise
                except BaseException as error:  # it may have been stored, so `end` must not store it again
                    yield from self._let_go(error)
                    raise
        return self._runner

    def _narrow_scopes(self, runner: Runner) -> None:
        if self._by and self._by.id == runner.state.principal.id:
            limit_scopes(runner, self._by.scopes)

    def _let_go(self, error: BaseException | None = None) -> Task[None]:
        runner, self._runner, self._going = self._runner, None, False
        if runner:
            yield from runner.close(error)
