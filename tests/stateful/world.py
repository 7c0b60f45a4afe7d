"""All that is true outside the runtime: what people said, what they were shown, and what the bank was sent."""

from collections import Counter
from dataclasses import dataclass, field

from support.bank import Killed

from interlock import Principal
from interlock.testing import FakeClock

from .agents import Version, Worker
from .promises import AT_REST, AT_SEND, AT_SIGHT, Sight
from .records import Question
from .services import Request, Store, TimedBank, Write
from .setups import POLICIES, REFUNDS, SKEW, Customer
from .stories import Story

WRITES = ("refund", "email")


@dataclass(eq=False)
class Chat:
    """A run that a customer began, or a fork of one."""

    id: str
    customer: Customer
    source: "Chat | None" = None
    run: object = None  # as it was last fetched
    calls: dict = field(default_factory=dict)  # its own and its sub-agents', by the ids of the run and of the call
    reported: set = field(default_factory=set)  # the calls that an earlier ending has accounted for
    reads: int = 0

    @property
    def family(self):
        return self.source.family if self.source else self


class World(Story):
    def __init__(self, setup, promises):
        super().__init__(setup, promises)
        self.clock, self.store = FakeClock(1_800_000_000), Store()
        self.bank = TimedBank(self.clock, setup.declares == "idempotent")
        self.version, self.payee, self.withdrawn = Version(), 0, set()
        self.chats, self.owners = [], {}
        self.scripts, self.proposed = [], []
        self.questions, self.heard, self.ever_unsettled = {}, Counter(), set()
        self.calm = self.outage = self.poisoned = False  # while it is calm, nothing fails by chance
        self.during_send = self.next_fault = None
        self.restart()
        self.reader = Worker(self).agent

    def restart(self):
        """Replace the workers, and LangGraph's saver with them. Only the store is kept."""
        self.workers, self.saver = {}, None

    def worker(self, lax=False, ahead=None):
        """A worker of the present version. Where clocks are skewed, `ahead` picks one, or None leaves it to chance."""
        skew = SKEW * self.setup.skewed * (self.chance.random() < 0.5 if ahead is None else ahead)
        if (key := (self.version, skew, lax)) not in self.workers:
            self.workers[key] = Worker(self, skew, lax)
        return self.workers[key]

    def principal(self, customer):
        return Principal(customer.id, scopes=() if customer in self.withdrawn else {REFUNDS}, tenant=customer.tenant)

    def new_chat(self, customer, source=None):
        """A chat is named after the move that begins it, so it keeps its name when other moves are left out."""
        name = f"chat-{self.step}{'b' * (f'chat-{self.step}' in self.owners)}"
        self.chats.append(chat := Chat(name, customer, source))
        self.owners[chat.id] = chat
        return chat

    def close(self):
        while self.bank.hung:
            self.bank.release_hung()

    def show(self, viewer, route, content, redacted=True):
        """Note that a customer, or a member of staff, received this."""
        self._judge(AT_SIGHT, Sight(viewer, route, content if isinstance(content, str) else repr(content), redacted))

    def chat_of(self, run_id):
        for chat in self.chats:
            if run_id not in self.owners and self.store.read(chat.id):
                self._calls(chat, self.reader.get(chat.id))
        return self.owners[run_id]

    def _calls(self, chat, run):
        calls = {(run.id, call.id): call for call in run.calls}
        for child in dict.fromkeys(call.child_run_id for call in run.calls if call.child_run_id):
            # A fork also names the sub-agents of its source.
            if self.owners.setdefault(child, chat) is chat and self.store.read(child):
                calls |= self._calls(chat, self.reader.get(child))
        return calls

    def look_at(self, chat):
        """Fetch a run, note what it asks of people, and judge it."""
        if not self.store.read(chat.id):
            return
        chat.run = run = self.reader.get(chat.id)
        chat.calls = self._calls(chat, run)
        self.ever_unsettled |= {each.idempotency_key for each in run.unsettled}
        for each in run.approvals:
            write = Write.of(each.tool, each.arguments)
            self.questions.setdefault(each.id, Question((each.run_id, each.call_id), write, each.scope, self.version))
        self._judge(AT_REST, chat)
        if run.status in ("completed", "blocked", "escalated", "budget_exceeded", "needs_user_input"):
            chat.reported |= {name for name, call in chat.calls.items() if call.outcome}

    def read(self, ctx):
        self.chat_of(ctx.run_id).reads += 1
        if self.poisoned:
            raise Killed

    def send(self, ctx, write, version):
        """Judge a write as it leaves for the bank, and then decide its fate."""
        key, chat = ctx.idempotency_key, self.chat_of(ctx.run_id)
        earlier = [each for each in self.bank.requests if each.key == key]
        call = earlier[0].call if earlier else self._open_call(ctx.run_id, write)
        policy = POLICIES[self.setup.policy if ctx.run_id == chat.id else self.setup.sub_policy]
        request = Request(key, call, chat, write, policy, version, dict(ctx.facts), self.clock.now())
        if write.tool == "email":
            request.policy = ()
        elif self.next_fault:
            request.fault, self.next_fault = self.next_fault, None
        elif not self.calm and self.chance.random() < self.setup.fault_rate:
            request.fault = self.chance.choice(self.setup.faults)
        if request.fault == "hangs" and (earlier or key in self.ever_unsettled):
            request.fault = "429"  # a resend outlasts the deadline, so a hang would take real time
        sender = chat.id if ctx.run_id == chat.id else f"{chat.id}'s sub-agent"
        self.tell(f"    {sender} {'resends' if earlier else 'sends'} {write}: {request.fault or 'done'}")
        self._judge(AT_SEND, request)
        if action := self.during_send:
            self.during_send = None
            action()
        return self.bank.take(request)

    def _open_call(self, run_id, write):
        """Writes go one at a time and in order, so the one being sent is the first of its kind with no outcome."""
        for call in self.reader.get(run_id).calls:
            if call.outcome is None and call.tool in WRITES and Write.of(call.tool, call.arguments) == write:
                return run_id, call.id
        self.complain("paid_once", f"{write} was sent, though the run has no such open call")
        return run_id, None
