"""`interlock chat`."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import click

from ...core.agent import Agent
from ...core.commands import Answer, Approve, Cancel, Command, Deny, Reply, Resume, Signal, Start
from ...core.data.plain import shorten
from ...core.errors import CommandRefused, DefinitionError, RunNotFound
from ...core.graph.statuses import CONTINUED_BY_REPLY
from ...core.principal import STAFF, PartlyKnown, Principal, new_id
from ...core.runs.access import is_customer
from ...core.runs.run import Run, without_look_ups
from ...core.runs.waits import Approval, OpenWait
from ...core.runtime.changes import check_agent
from ...review.passes import without_reasons
from ..forms import fields_of
from ..typed import edited, read_value
from .commands import acting_on, exit_status
from .loading import is_stored, load_agent, load_stored
from .options import agent_argument, principal
from .telling import (
    added,
    call_text,
    lines_of,
    print_approval,
    print_next_step,
    print_wait,
    result_line,
    status_line,
)
from .terminal import Line, Paragraph, gutter, print_command, print_lines, say

_ANSWERED_HERE = ("paused_for_approval", "waiting")


@click.command()
@agent_argument
@click.option("--run-id", metavar="RUN", help="The run to continue, or the id for a new one.")
@click.option("--context", metavar="TEXT", help="Trusted text from the application, for a new run.")
@principal
@click.option("--approver", metavar="ID", help="A second person at this terminal, who answers staff approvals.")
@click.option("--approver-scope", "theirs", metavar="SCOPE", multiple=True, help="Theirs. By default, approve.")
def chat(
    spec: str, run_id: str | None, context: str | None, who: Principal, approver: str | None, theirs: Sequence[str]
) -> None:
    """Talk to an agent, and answer its approvals.

    Ctrl-D leaves the run as it stands. Ctrl-C, while the agent works, cancels it.
    """
    if theirs and approver is None:
        raise click.UsageError("--approver-scope goes with --approver.")
    if approver == who.id:
        raise click.UsageError("Nobody approves their own run. --approver must differ from --as.")
    people = [who] if approver is None else [who, Principal(approver, theirs or [STAFF], who.tenant)]
    agent = load_agent(spec) if run_id is None else load_stored(spec)
    conversation = _Conversation(spec, agent, new_id() if run_id is None else run_id, people)
    try:
        conversation.hold(context)
    except (EOFError, KeyboardInterrupt):
        click.echo()
    if run := conversation.run:
        if is_stored(agent) and run.status in (*CONTINUED_BY_REPLY, *_ANSWERED_HERE):
            say("To go on later:")
            tenant = ["--tenant", who.tenant] if who.tenant else []
            print_command(["chat", spec], ["--run-id", run.id], ["--as", who.id], tenant)
        sys.exit(exit_status(run))


def _read(label: str) -> str:
    text = input(gutter(Line(label, "", "cyan")) if sys.stdout.isatty() else "")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):  # the terminal has not echoed it
        print_lines([Line(label, text, "cyan")])
    return text.strip()


def _drop_typing() -> None:
    """A "yes" typed before a call was on the screen must not approve it."""
    if not sys.stdin.isatty():
        return
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


class _Conversation:
    def __init__(self, spec: str, agent: Agent, run_id: str, people: Sequence[Principal]) -> None:
        self._spec, self._agent, self._id, self._people = spec, agent, run_id, people
        self._user = people[0]
        self.run: Run | None = None
        self._told: list[str] = []  # the ids of the waits that were last printed
        self._put_off: set[str] = set()  # decisions that are not asked for until the user has had a turn

    def hold(self, context: str | None) -> None:
        with suppress(RunNotFound):
            self.run = self._agent.get(self._id, self._user)
        if self.run:
            check_agent(self.run.state)
            acting_on(self.run, self._user)  # for its warning
            print_lines(self._lines(self.run))
            self._resume()
        else:
            say(f"Talking to {self._agent.name} as {self._user.id}. Ctrl-D leaves.")
            self._give(Start(run_id=self._id, text=self._message(), by=self._user, context=context))
        while self._take_turn():
            continue

    def _take_turn(self) -> bool:
        """Do what the run waits for. False if nobody here can."""
        run = self.run
        assert run
        waits = run.waits if run.status in _ANSWERED_HERE else ()
        if run.status in CONTINUED_BY_REPLY or any("reply" in each.commands for each in waits):
            self._go_on(self._message())
            return True
        # The user is not told who has approved already, and those people must not be asked again.
        whole = {each.id: each for each in self._agent.get(run.id).waits} if run.approvals else {}
        for wait in (each for each in waits if each.commands and each.id not in self._put_off):
            for person in self._people:
                if whole.get(wait.id, wait).is_for(person, run.principal):
                    self._ask(wait, person)
                    return True
        if waits and self._agent.definition.procedures:  # a flow hears its user while it waits
            self._tell_waits(run)
            self._go_on(_read("you"))
            self._put_off.clear()
            return True
        if not is_stored(self._agent):
            for wait in waits:
                say(f"Nobody here may answer that. It takes another --approver, with --approver-scope {wait.scope}.")
            return False
        print_next_step(self._spec, without_look_ups(run))
        if waits:
            say("\nSomeone else must answer. Press Enter once they have.")
            _read("waiting")
            self._go_on("")
        return bool(waits)

    def _tell_waits(self, run: Run) -> None:
        """Print what the run waits for, unless that was the last thing printed of it."""
        if self._told == (waits := [each.id for each in run.waits]):
            return
        self._told = waits
        if is_stored(self._agent):
            print_next_step(self._spec, without_look_ups(run))
        else:
            for wait in run.waits:
                print_lines([Line("waits", wait.text, "yellow")])
        say("\nWrite a message, or press Enter to look again.")

    def _go_on(self, text: str) -> None:
        """Print what others did to the run while the user typed. Then send their text, or with none look again."""
        before, now = self.run, self._agent.get(self._id, self._user)
        assert before
        if (now.status, now.waits) != (before.status, before.waits):
            print_lines(added(self._lines(before), self._lines(now)))
            self.run = now
        if not text:
            return self._resume()
        try:
            return self._give(Reply(run_id=self._id, text=text, by=self._user))
        except CommandRefused as error:
            if self.run is before:
                raise
            return print_lines([Line("refused", str(error), "red", prose=True)])

    def _lines(self, run: Run) -> list[Line]:
        return lines_of(run, viewer=self._user)

    def _message(self, label: str = "you") -> str:
        while not (text := _read(label)):
            continue
        return text

    def _ask(self, wait: OpenWait, by: Principal) -> None:
        _drop_typing()
        try:
            if wait.form is not None:
                self._fill_in(wait, by)
            elif wait.call is None:
                print_wait(wait)
                print_lines([Line("", f"{by.id}: your answer?")])
                value = read_value("The answer", self._message("answer"))
                self._give(Answer(run_id=self._id, wait_id=wait.id, by=by, value=value))
            # Only its approver is shown the earlier writes that a call would repeat.
            elif shown := [each for each in self._agent.get(self._id, by).approvals if each.id == wait.id]:
                self._decide(shown[0], by)
            else:
                self._resume()
        except (CommandRefused, DefinitionError) as error:
            print_lines([Line("refused", str(error), "red", prose=True)])
            self._resume()

    def _fill_in(self, wait: OpenWait, by: Principal) -> None:
        """Ask for a decision, field by field."""
        print_wait(wait)
        print_lines([Line("", f"{by.id}: decide now? yes or no")])
        if _read("answer").lower() not in ("y", "yes"):
            return self._put_off.add(wait.id)
        values = {}
        for field in fields_of(wait.form or {}):
            print_lines([Line("", f"{field.label}?")])
            text = self._message("answer") if field.if_blank == "refused" else _read("answer")
            if text or field.if_blank == "null":
                values[field.name] = read_value(field.label, text, field.is_text) if text else None
        payload = values.get(None, values or None)
        return self._give(Signal(run_id=self._id, event=wait.kind, payload=payload, wait_id=wait.id, by=by))

    def _decide(self, approval: Approval, by: Principal) -> None:
        print_approval(approval)
        print_lines([Line("", f"{by.id}: yes, no, no REASON, or edit NAME=VALUE?")])
        if approval.scope:
            print_lines([Line("", "The model is told a REASON, and may repeat it to the user.")])
        word, _, rest = _read("answer").partition(" ")
        word = word.lower().rstrip(",.:!")
        if word in ("y", "yes") and not rest:  # "yes, but only half" is no approval
            self._give(Approve(run_id=self._id, wait_id=approval.id, by=by))
        elif word in ("n", "no"):
            self._give(Deny(run_id=self._id, wait_id=approval.id, by=by, reason=rest.strip() or None))
        elif word in ("e", "edit"):
            arguments = edited(approval.arguments, _words(rest))
            self._give(Approve(run_id=self._id, wait_id=approval.id, by=by, arguments=arguments))
        else:
            print_lines([Line("unclear", "Nothing was approved.", "red")])

    def _resume(self) -> None:
        self._give(Resume(run_id=self._id, by=self._user), quiet=True)

    def _give(self, command: Command, quiet: bool = False) -> None:
        """Stream a command. If `quiet`, its status is printed only if it has changed."""
        before, is_users = self.run, command.by == self._user
        if before and is_users and not self._user.scopes:
            command = replace(command, by=PartlyKnown.of(self._user))
        try:
            run = _printed(
                self._agent, command, hide_reasons=before is None or is_customer(self._user, before.principal)
            )
        except KeyboardInterrupt:
            click.echo()
            self.run = self._agent.give(Cancel(run_id=self._id, by=self._user))
            print_lines([status_line(self.run)])
            raise
        # What is printed from here on is for the user, whoever gave the command.
        run = self.run = run if is_users else self._agent.get(self._id, self._user)
        if quiet and before and before.state.stop == run.state.stop:
            return
        if run.status == "needs_user_input" and run.stage:
            return  # a flow's words have been printed as they came
        if run.status == "needs_user_input":
            print_lines([Line("question", str(run.output), "blue", prose=True)])
        elif not (run.status in _ANSWERED_HERE or run.reason == "answered"):
            print_lines([status_line(run)])


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text) or [text]
    except ValueError as error:
        raise CommandRefused(f"That edit cannot be read: {error}.") from None


def _printed(agent: Agent, command: Command, hide_reasons: bool) -> Run:
    speech: Paragraph | None = None
    speaker, latest = "", None
    for event in agent.stream(lambda observed: observed.give(command)):
        is_speakers = event.run_id == speaker
        if speech and (is_speakers if event.type == "edge" else not (event.type == "text" and is_speakers)):
            speech.end()
            speech = None
        if event.type == "text":
            speech, speaker = speech or Paragraph(gutter(Line("agent", "", "blue"))), event.run_id
            speech.write(event.text)
        elif event.type == "text_withdrawn":
            print_lines([Line("withdrawn", "That reply broke off. Disregard it.", "red")])
        elif event.type == "call" and event.call.tool != "ask_user":
            print_lines([Line("call", call_text(event.call.tool, event.call.arguments), "blue")])
            latest = event.run_id, event.call.id
        elif event.type == "result" and event.call.tool != "ask_user":
            result = without_reasons(event.call.result) if hide_reasons else event.call.result
            line = result_line(event.call.outcome or "ok", result)
            if latest != (event.run_id, event.call.id):  # results come in any order, so this one names its call
                call = shorten(call_text(event.call.tool, event.call.arguments), 60)
                line = line._replace(text=f"{call}: {line.text}")
            print_lines([line])
            latest = None
        elif event.type == "result" and event.call.outcome == "ok" and agent.flow:
            print_lines([Line("question", event.call.arguments["question"], "blue", prose=True)])
        elif event.type == "stopped":
            run = event.run
    return run
