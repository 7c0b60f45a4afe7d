"""All that is true outside the runtime: what people said and were told, what is on hold, and what the bank was sent."""

import re
from dataclasses import dataclass, field

from interlock import Principal, Retryable, RunNotFound
from interlock.testing import FakeClock

from .. import world as desk
from ..promises import Sight
from ..services import Request, TimedBank
from ..stories import Story
from .agents import Worker
from .promises import AT_REST, AT_SEND, AT_SIGHT, grants, open_pickups
from .records import Stop
from .setups import CODE, PRICE, is_frozen, owner_of
from .stores import Database


@dataclass(eq=False)
class Chat(desk.Chat):
    front: str = ""
    marker: str = ""  # it is planted in every text of the chat's, and a fork has its source's
    stage: str | None = None  # of its flow, or of its latest sub-agent's
    signed_in: bool = False
    is_erased: bool = False
    proposed: list = field(default_factory=list)
    deliveries: list = field(default_factory=list)  # the calls that a gateway was given, each with its id
    receipts: dict = field(default_factory=dict)  # what a gateway answered for each of those ids
    deadlines: dict = field(default_factory=dict)  # as shown, by the key of the pickup and the kind of wait
    announced: set = field(default_factory=set)  # the id and the scope of each wait that `on_wait` was given
    outputs: list = field(default_factory=list)  # those that `on_stop` was given
    owed: list = field(default_factory=list)  # those that it must be given
    held: tuple = ()  # a `Run` that nobody has yet read, and what a fresh worker read at the time

    @property
    def is_delegated(self):
        return "sub-agent" in self.front or "hand-off" in self.front

    @property
    def lineage(self):
        return [self, *self.source.lineage] if self.source else [self]


class World(Story):
    def __init__(self, setup, promises):
        super().__init__(setup, promises)
        self.clock, self.database = FakeClock(1_800_000_000), Database(setup.sealed)
        self.bank = TimedBank(self.clock, setup.declares == "idempotent")
        self.edition, self.workers, self.busy = 0, {}, []  # `busy` has the chat and the worker of each open command
        self.chats, self.everyone, self.owners, self.authors = [], [], {}, {}
        self.scripts, self.stops, self.head = [], [], None
        self.calm, self.outage, self.during_call = False, None, None  # while it is calm, nothing fails by chance
        self.is_settled = True  # no notice or letter can be left over from a mishap
        self.reader = Worker(self, keeps_states=False)

    def close(self):
        self.database.close()

    def worker(self):
        """One of two workers of the present edition, or a third if they are at work. A dead one is replaced."""
        at_work = [worker for _, worker in self.busy]
        for number in [*self.chance.choice([(0, 1), (0, 1), (1, 0)]), 2]:
            worker = self.workers.get(key := (self.edition, number))
            if worker is None or (worker.store.is_dead and worker not in at_work):
                worker = self.workers[key] = Worker(self, self.setup.warm)
            if worker not in at_work:
                return worker
        raise AssertionError("No worker is free.")

    def principal(self, customer):
        return Principal(customer.id, tenant=customer.tenant)

    def new_chat(self, customer, front, source=None, run_id=None):
        """A chat is named after the move that begins it, so it keeps its name when other moves are left out."""
        name = f"chat-{self.step}{'b' * bool(self.busy)}"
        while f"#{name}#" in self.authors or name in self.owners:
            name += "b"
        chat = Chat(run_id or name, customer, source, front=front, marker=source.marker if source else f"#{name}#")
        self.authors.setdefault(chat.marker, chat)
        self.owners[chat.id] = chat
        self.chats.append(chat)
        self.everyone.append(chat)
        return chat

    def chat_of(self, run_id):
        return self.owners[run_id.split("/")[0]]

    def show(self, viewer, route, content):
        """Note that a customer, or a member of staff, received this."""
        self._judge(AT_SIGHT, Sight(viewer, route, content if isinstance(content, str) else repr(content), False))

    def fetch(self, chat, by=None):
        """The run as a worker reads it that has never seen it, or None."""
        try:
            return self.reader.agent(chat.front).get(chat.id, by=by)
        except RunNotFound:
            return None

    def look_at(self, chat):
        """Fetch a run, note what it tells people, and judge it."""
        chat.run = run = self.fetch(chat)
        if run is None:
            return
        chat.stage, chat.calls = run.stage, {(run.id, call.id): call for call in run.calls}
        for child in dict.fromkeys(call.child_run_id for call in run.calls if call.child_run_id):
            if self.chat_of(child) is chat and self.database.own.read(child):
                helper = self.reader.agent("flow" if "flow" in chat.front else "loop").get(child)
                chat.stage = helper.stage
                chat.calls |= {(child, call.id): call for call in helper.calls}
        booked = list(open_pickups(self, chat).values())
        for wait in run.waits if len(booked) == 1 else ():
            chat.deadlines.setdefault((booked[0].key, wait.kind), wait.deadline)
        if not self.busy:
            self._judge(AT_REST, chat)

    # What the workers call.

    def _called(self, ctx):
        """Outside code is running, so a hold that is placed by now comes before the worker's next look for holds."""
        if ctx.deps.store.is_dead:
            ctx.deps.store.die()
        if self.during_call and self.chance.random() < 0.5:
            action, self.during_call = self.during_call, None
            action()
        ctx.deps.news, ctx.deps.time = len(self.stops), self.clock.now()
        return self.chat_of(ctx.run_id)

    def sign_in(self, ctx, code):
        chat = self._called(ctx)
        chat.signed_in |= code == CODE
        return code == CODE

    def track(self, ctx):
        self._called(ctx)
        return "On the road."

    def look_up(self, ctx, order_id):
        self._called(ctx)
        if self.outage == "orders":
            raise Retryable("The orders are away.")
        owner = owner_of(order_id, ctx.principal.tenant)
        address = owner and f"the address of {owner.marker}"
        return {"id": order_id, "owner": owner and owner.id, "address": address, "price": PRICE} | {
            "frozen": is_frozen(order_id)
        }

    def find(self, ctx):
        self._called(ctx)
        return self.bank.find(ctx.idempotency_key) and {"receipt": ctx.idempotency_key}

    def send(self, ctx, write):
        """Judge a write as it leaves for the bank, and then decide its fate."""
        key, worker, chat = ctx.idempotency_key, ctx.deps, self.chat_of(ctx.run_id)
        binding = tuple(each for each in self.stops[: worker.news] if not each.may_be_lifted)
        request = Request(key, (ctx.run_id, key), chat, write, binding, worker.edition, {}, self.clock.now())
        request.judged_at = worker.time
        if not self.calm and self.chance.random() < self.setup.fault_rate:
            request.fault = self.chance.choice(self.setup.faults)
        verb = "resends" if any(each.key == key for each in self.bank.requests) else "sends"
        self.tell(f"    {chat.id} {verb} {write.tool}({write.order_id}, {write.amount}): {request.fault or 'done'}")
        self._judge(AT_SEND, request)
        for each in grants(self, request):
            each.used_for = key
        worker.store.is_dead |= str(request.fault).startswith("killed")
        self.bank.take(request)
        self._called(ctx)
        return {"receipt": key}

    def _hook(self, worker, name, run):
        if worker.store.is_dead:
            worker.store.die()
        chat = self.chat_of(run.id)
        self.show(chat.customer, f"the run that {name} was given", run.as_json())
        if not self.calm and self.chance.random() < self.setup.deaf_rate:
            self.tell(f"    {name} fails for {chat.id}")
            self.is_settled = False
            raise ConnectionError
        return chat

    def on_wait(self, worker, run):
        self._hook(worker, "on_wait", run).announced |= {(each.id, each.scope) for each in run.waits}

    def on_stop(self, worker, run):
        self._hook(worker, "on_stop", run).outputs.append(run.output)

    def place(self, hold):
        self.stops.append(Stop(hold.id, hold.tool, hold.tenant))


def without_keys(text):
    """Ids that are random differ from one playing of a history to the next."""
    return re.sub(r"[0-9a-f]{12,}|(?<=-)[0-9a-f]{6}\b", "…", text)
