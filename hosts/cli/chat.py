"""`interlock chat`."""

import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import click

from ...core.access import may_answer
from ...core.agent import Agent
from ...core.changes import check_agent
from ...core.errors import CommandRefused, DefinitionError, RunNotFound
from ...core.graph import CONTINUED_BY_REPLY
from ...core.plain import shorten
from ...core.principal import Principal, new_id
from ...core.run import Run
from ...core.waits import Approval
from .commands import edited, exit_status
from .loading import is_stored, load_agent, load_stored
from .options import agent_argument, principal
from .telling import added, call_text, lines_of, print_approval, print_next_step, result_line, status_line
from .terminal import Line, Paragraph, gutter, print_command, print_lines, say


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
    people = [who] if approver is None else [who, Principal(approver, theirs or ["approve"], who.tenant)]
    agent = load_agent(spec) if run_id is None else load_stored(spec)
    conversation = _Conversation(spec, agent, new_id() if run_id is None else run_id, people)
    try:
        conversation.hold(context)
    except (EOFError, KeyboardInterrupt):
        click.echo()
    if run := conversation.run:
        if is_stored(agent) and run.status in (*CONTINUED_BY_REPLY, "paused_for_approval"):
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
    if sys.platform != "win32" and sys.stdin.isatty():
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


class _Conversation:
    def __init__(self, spec: str, agent: Agent, run_id: str, people: Sequence[Principal]) -> None:
        self._spec, self._agent, self._id, self._people = spec, agent, run_id, people
        self._user = people[0]
        self.run: Run | None = None

    def hold(self, context: str | None) -> None:
        with suppress(RunNotFound):
            self.run = self._agent.get(self._id, self._user)
        if self.run:
            check_agent(self.run.state)
            print_lines(lines_of(self.run))
            self._give(lambda agent: agent.resume(self._id, self._user), quiet=True)
        else:
            say(f"Talking to {self._agent.name} as {self._user.id}. Ctrl-D leaves.")
            text = self._message()
            self._give(lambda agent: agent.run(text, self._id, self._user, context))
        while self._take_turn():
            continue

    def _take_turn(self) -> bool:
        """Do what the run waits for. False if nobody here can."""
        run = self.run
        assert run
        if run.status in CONTINUED_BY_REPLY:
            self._give(partial(Agent.reply, run_id=run.id, text=self._message(), by=self._user))
            return True
        for approval in run.approvals:
            for person in self._people:
                if may_answer(person, run.principal, approval.scope):
                    self._decide(approval, person)
                    return True
        if not is_stored(self._agent):
            for approval in run.approvals:
                say(f"Nobody here may approve that. Start again with --approver ID --approver-scope {approval.scope}.")
            return False
        print_next_step(self._spec, run)
        if run.approvals:
            say("\nSomeone else must answer. Press Enter once they have.")
            _read("waiting")
            if (now := self._agent.get(run.id)).approvals != run.approvals:
                print_lines(added(lines_of(run), lines_of(now)))
            self._give(lambda agent: agent.resume(self._id, self._user), quiet=True)
        return bool(run.approvals)

    def _message(self) -> str:
        while not (text := _read("you")):
            continue
        return text

    def _decide(self, approval: Approval, by: Principal) -> None:
        _drop_typing()
        print_approval(approval)
        print_lines([Line("", f"{by.id}: yes, no, no REASON, or edit NAME=VALUE?")])
        word, _, rest = _read("answer").partition(" ")
        word = word.lower().rstrip(",.:!")
        try:
            if word in ("y", "yes") and not rest:  # "yes, but only half" is no approval
                self._give(lambda agent: agent.approve(self._id, approval.id, by))
            elif word in ("n", "no"):
                self._give(lambda agent: agent.deny(self._id, approval.id, by, rest.strip() or None))
            elif word in ("e", "edit"):
                arguments = edited(approval.arguments, _words(rest))
                self._give(lambda agent: agent.approve(self._id, approval.id, by, arguments=arguments))
            else:
                print_lines([Line("unclear", "Nothing was approved.", "red")])
        except (CommandRefused, DefinitionError) as error:
            print_lines([Line("refused", str(error), "red", prose=True)])
            self._give(lambda agent: agent.resume(self._id, self._user), quiet=True)

    def _give(self, command: Callable[[Agent], Run], quiet: bool = False) -> None:
        """Stream a command. If `quiet`, its status is printed only if it has changed."""
        before = self.run
        try:
            self.run = _printed(self._agent, command)
        except KeyboardInterrupt:
            click.echo()
            self.run = self._agent.cancel(self._id, self._user)
            print_lines([status_line(self.run)])
            raise
        run = self.run
        if quiet and before and before.state.stop == run.state.stop:
            return
        if run.status == "needs_user_input":
            print_lines([Line("question", str(run.output), "blue", prose=True)])
        elif not (run.approvals or run.reason == "answered"):
            print_lines([status_line(run)])


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text) or [text]
    except ValueError as error:
        raise CommandRefused(f"That edit cannot be read: {error}.") from None


def _printed(agent: Agent, command: Callable[[Agent], Run]) -> Run:
    speech: Paragraph | None = None
    speaker, latest = "", None
    for event in agent.stream(command):
        if speech and event.type != "edge" and (event.type, event.run_id) != ("text", speaker):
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
            line = result_line(event.call.outcome or "ok", event.call.result)
            if latest != (event.run_id, event.call.id):  # results come in any order, so this one names its call
                call = shorten(call_text(event.call.tool, event.call.arguments), 60)
                line = line._replace(text=f"{call}: {line.text}")
            print_lines([line])
            latest = None
        elif event.type == "stopped":
            run = event.run
    return run
