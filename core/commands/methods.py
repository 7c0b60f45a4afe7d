"""A method for each command. They are written out, so that editors and `help()` show each one's own signature."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic

from ..attachment import Attachment
from ..principal import ANONYMOUS, Principal, new_id
from ..runs.run import OutputT, Run
from . import Answer, Approve, Cancel, Close, Command, Deny, Fork, HandBack, Reconcile, Reply, Resume, Signal, Start


class CommandMethods(ABC, Generic[OutputT]):
    """The methods that `Agent` and the Temporal client share. Each makes a command and passes it to `give`."""

    @abstractmethod
    def give(self, command: Command) -> Run[OutputT]:
        """Carry out a command, and return the run when it next stops."""

    @abstractmethod
    async def agive(self, command: Command) -> Run[OutputT]:
        """Carry out a command, and return the run when it next stops."""

    def run(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
    ) -> Run[OutputT]:
        """Start a run that acts for `principal`. `context` is trusted text from the application, for this run.

        `history` is the conversation so far, as OpenAI's or Anthropic's messages. Nothing in it is trusted.
        """
        return self.give(_start(text, run_id, principal, context, attachments, history))

    async def arun(
        self,
        text: str,
        run_id: str | None = None,
        principal: Principal | None = None,
        context: str | None = None,
        *,
        attachments: Sequence[Attachment] = (),
        history: Sequence[Any] = (),
    ) -> Run[OutputT]:
        """Start a run that acts for `principal`. `context` is trusted text from the application, for this run.

        `history` is the conversation so far, as OpenAI's or Anthropic's messages. Nothing in it is trusted.
        """
        return await self.agive(_start(text, run_id, principal, context, attachments, history))

    def resume(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Go on with a run that crashed or failed on an outage, or look again at what a paused one waits for."""
        return self.give(Resume(run_id=run_id, by=by))

    async def aresume(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Go on with a run that crashed or failed on an outage, or look again at what a paused one waits for."""
        return await self.agive(Resume(run_id=run_id, by=by))

    def reply(
        self,
        run_id: str,
        text: str,
        message_id: str | None = None,
        by: Principal | None = None,
        *,
        confirms: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> Run[OutputT]:
        """Pass on the user's next message. `confirms` names the approval of theirs that it says yes to."""
        return self.give(
            Reply(run_id=run_id, text=text, message_id=message_id, by=by, confirms=confirms, attachments=attachments)
        )

    async def areply(
        self,
        run_id: str,
        text: str,
        message_id: str | None = None,
        by: Principal | None = None,
        *,
        confirms: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> Run[OutputT]:
        """Pass on the user's next message. `confirms` names the approval of theirs that it says yes to."""
        return await self.agive(
            Reply(run_id=run_id, text=text, message_id=message_id, by=by, confirms=confirms, attachments=attachments)
        )

    def approve(
        self, run_id: str, approval_id: str, by: Principal, *, arguments: Mapping[str, Any] | None = None
    ) -> Run[OutputT]:
        """Grant an approval and carry on. `arguments` replaces the call's, which is then judged afresh."""
        return self.give(Approve(run_id=run_id, wait_id=approval_id, by=by, arguments=arguments))

    async def aapprove(
        self, run_id: str, approval_id: str, by: Principal, *, arguments: Mapping[str, Any] | None = None
    ) -> Run[OutputT]:
        """Grant an approval and carry on. `arguments` replaces the call's, which is then judged afresh."""
        return await self.agive(Approve(run_id=run_id, wait_id=approval_id, by=by, arguments=arguments))

    def deny(self, run_id: str, approval_id: str, by: Principal, reason: str | None = None) -> Run[OutputT]:
        """Refuse an approval and carry on. The model is told the reason, and may repeat it to the user."""
        return self.give(Deny(run_id=run_id, wait_id=approval_id, by=by, reason=reason))

    async def adeny(self, run_id: str, approval_id: str, by: Principal, reason: str | None = None) -> Run[OutputT]:
        """Refuse an approval and carry on. The model is told the reason, and may repeat it to the user."""
        return await self.agive(Deny(run_id=run_id, wait_id=approval_id, by=by, reason=reason))

    def reconcile(
        self, run_id: str, unsettled_id: str, happened: bool, by: Principal, result: Any = None
    ) -> Run[OutputT]:
        """Say whether an unknown write happened, with its receipt if you have it, and carry on."""
        return self.give(Reconcile(run_id=run_id, wait_id=unsettled_id, happened=happened, by=by, result=result))

    async def areconcile(
        self, run_id: str, unsettled_id: str, happened: bool, by: Principal, result: Any = None
    ) -> Run[OutputT]:
        """Say whether an unknown write happened, with its receipt if you have it, and carry on."""
        return await self.agive(Reconcile(run_id=run_id, wait_id=unsettled_id, happened=happened, by=by, result=result))

    def answer(self, run_id: str, wait_id: str, by: Principal, value: Any = None) -> Run[OutputT]:
        """Give a value to a wait that a node opened, and carry on."""
        return self.give(Answer(run_id=run_id, wait_id=wait_id, by=by, value=value))

    async def aanswer(self, run_id: str, wait_id: str, by: Principal, value: Any = None) -> Run[OutputT]:
        """Give a value to a wait that a node opened, and carry on."""
        return await self.agive(Answer(run_id=run_id, wait_id=wait_id, by=by, value=value))

    def signal(
        self, run_id: str, event: str, payload: Any = None, *, event_id: str | None = None, by: Principal | None = None
    ) -> Run[OutputT]:
        """Tell a flow of an event, or with `by=` of a decision by staff. An event that comes early is kept."""
        return self.give(Signal(run_id=run_id, event=event, payload=payload, event_id=event_id, by=by))

    async def asignal(
        self, run_id: str, event: str, payload: Any = None, *, event_id: str | None = None, by: Principal | None = None
    ) -> Run[OutputT]:
        """Tell a flow of an event, or with `by=` of a decision by staff. An event that comes early is kept."""
        return await self.agive(Signal(run_id=run_id, event=event, payload=payload, event_id=event_id, by=by))

    def hand_back(self, run_id: str, note: str, by: Principal, message_id: str | None = None) -> Run[OutputT]:
        """Return an escalated or over-budget run to the agent, with a note and a new allowance."""
        return self.give(HandBack(run_id=run_id, note=note, by=by, message_id=message_id))

    async def ahand_back(self, run_id: str, note: str, by: Principal, message_id: str | None = None) -> Run[OutputT]:
        """Return an escalated or over-budget run to the agent, with a note and a new allowance."""
        return await self.agive(HandBack(run_id=run_id, note=note, by=by, message_id=message_id))

    def close(self, run_id: str, by: Principal, note: str = "") -> Run[OutputT]:
        """Take a run out of the staff's queue, as dealt with."""
        return self.give(Close(run_id=run_id, by=by, note=note))

    async def aclose(self, run_id: str, by: Principal, note: str = "") -> Run[OutputT]:
        """Take a run out of the staff's queue, as dealt with."""
        return await self.agive(Close(run_id=run_id, by=by, note=note))

    def cancel(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Stop a run, from any process. A write in flight ends first, and until then the run is `running`."""
        return self.give(Cancel(run_id=run_id, by=by))

    async def acancel(self, run_id: str, by: Principal | None = None) -> Run[OutputT]:
        """Stop a run, from any process. A write in flight ends first, and until then the run is `running`."""
        return await self.agive(Cancel(run_id=run_id, by=by))

    def fork(self, run_id: str, turn: int, fork_id: str | None = None, by: Principal | None = None) -> Run[OutputT]:
        """Run a copy from just before the model's reply number `turn`. It has no approval and repeats no write."""
        return self.give(Fork(run_id=fork_id or new_id(), source=run_id, turn=turn, by=by))

    async def afork(
        self, run_id: str, turn: int, fork_id: str | None = None, by: Principal | None = None
    ) -> Run[OutputT]:
        """Run a copy from just before the model's reply number `turn`. It has no approval and repeats no write."""
        return await self.agive(Fork(run_id=fork_id or new_id(), source=run_id, turn=turn, by=by))


def _start(
    text: str,
    run_id: str | None,
    principal: Principal | None,
    context: str | None,
    attachments: Sequence[Attachment],
    history: Sequence[Any],
) -> Start:
    run_id = new_id() if run_id is None else run_id
    return Start(
        run_id=run_id, text=text, by=principal or ANONYMOUS, context=context, attachments=attachments, history=history
    )
