"""A refund desk with every kind of wait, and a real server for it."""

import threading
from contextlib import contextmanager
from decimal import Decimal
from typing import Literal

import uvicorn

from interlock import Edge, Graph, Principal, Step, Terminal, tool
from interlock.checkpointers import Memory
from interlock.core.clock import Clock
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Budget, Requester
from interlock.hosts.web import Tokens, inbox
from interlock.hosts.web.server import listen
from interlock.models import Propose, Scripted
from interlock.nodes import wait_for

ANA = Principal("ana")
PEOPLE = {
    "ana": ANA,
    "bob": Principal("bob"),
    "lee": Principal("lee", {"approve"}),
    "kim": Principal("kim", {"approve"}),
    "max": Principal("max", {"refunds:approve"}),
    "eve": Principal("eve", {"approve", "refunds:approve"}, tenant="other"),
    "joy": Principal("joy", {"finance", "legal"}),
    "fay": Principal("fay", {"finance"}),
    "dee": Principal("dee", {"director"}),
    "hal": Principal("hal", {"approve", "hold"}),
    "lou": Principal("lou", {"legal"}),
}

# The first reply to each opening message.
OPENINGS = {
    "refund": Propose("refund", order_id="1042", amount="250.00"),
    "both": [Propose("refund", order_id="1", amount="10"), Propose("refund", order_id="2", amount="20")],
    "credit": Propose("credit", amount="30"),
    "wire": Propose("wire", amount="75"),
    "ask": Propose("ask_user", question="Which order is it?"),
    "escalate": Propose("hand_over", why="She wants a person."),
    "gift": Propose("gift", amount=5),
    "payout": Propose("payout", order_id="6102", amount=500),
    "half": [Propose("post", parcel="a"), Propose("post", parcel="lost")],
    "sign": Propose("sign", contract="C-1"),
    "invoice": Propose("settle", invoice="A-17"),
    "hello": "Hello.",
}


def token(name):
    return f"token-of-{name}-0123456789"


class Skipping(Clock):
    ahead = 0

    def now(self):
        return super().now() + self.ahead


class Office:
    """`paid` is the outside world."""

    def __init__(self, checkpointer=None):
        self.paid, self.openings = [], dict(OPENINGS)
        self.checkpointer, self.clock = checkpointer or Memory(), Skipping()
        self.paying, self.may_pay = threading.Event(), threading.Event()
        self.may_pay.set()
        self.agent = self.compile()

    def compile(self, *extra, owner="payments", budget=None, script=None, **options):
        @tool(effect="write", owner=owner)
        def refund(order_id: str, amount: Decimal) -> dict:
            """Refund an order."""
            self.paying.set()
            self.may_pay.wait(20)
            self.paid.append((order_id, amount))
            return {"receipt": "secret-receipt"}

        @tool(
            effect="write", ask=[Ask(by=Requester()), Ask(by="refunds:approve")], preview=lambda amount: {"to": "card"}
        )
        def credit(amount: Decimal) -> str:
            """Give store credit."""
            self.paid.append(("credit", amount))
            return "credited"

        @tool(effect="write", ask=False)
        def wire(amount: Decimal) -> str:
            """Send money, and lose the answer."""
            self.paid.append(("wire", amount))
            raise ConnectionError

        @tool(effect="write")
        def record(note: str, count: int, rate: float, tags: list[str]) -> str:
            """Keep a record."""
            self.paid.append((note, count, rate, tags))
            return note

        @tool(effect="write", scope="gifts", ask=Ask(by=Requester()))
        def gift(amount: int) -> str:
            """Send a gift card."""
            self.paid.append(("gift", amount))
            return "sent"

        @tool(effect="write", key="order_id", deny=Above("amount", 1000))
        def payout(order_id: str, amount: int) -> str:
            """Pay an order out."""
            if amount == 13:
                raise Terminal("The bank refused.")
            self.paid.append((order_id, amount))
            return "paid out"

        @tool(effect="write", ask=False)
        def post(parcel: str) -> str:
            """Post a parcel."""
            if parcel == "lost":
                raise Terminal("There is no such parcel.")
            return "posted"

        @tool(effect="write", ask=[Ask(by="finance"), Ask(by="legal")])
        def sign(contract: str) -> str:
            """Sign a contract."""
            self.paid.append(contract)
            return "signed"

        @tool(effect="write", ask=Ask(by="finance", people=2, escalate_to="director", escalate_after=3600))
        def settle(invoice: str) -> str:
            """Settle an invoice."""
            self.paid.append(invoice)
            return "settled"

        @tool(effect="read", ends="escalated")
        def hand_over(why: str) -> str:
            """Hand over to a person."""
            return why

        def later(prompt):
            return self.openings["escalate"] if "again" in prompt.messages[-1].text else "Done."

        return agent_loop(budget or Budget()).compile(
            Scripted(script or [lambda prompt: self.openings[prompt.messages[0].text], *[later] * 9]),
            [refund, credit, wire, record, gift, payout, post, sign, settle, hand_over, *extra],
            checkpointer=self.checkpointer,
            clock=self.clock,
            **{"name": "refunds", **options},
        )

    def start(self, text, run_id=None, principal=ANA):
        return self.agent.run(text, run_id or text, principal)

    def refund(self, number, amount="250.00"):
        """Start the run ticket-NUMBER, for a customer and an order of its own."""
        self.openings[text := f"refund {number}"] = Propose("refund", order_id=f"A{number}", amount=amount)
        return self.start(text, f"ticket-{number}", Principal(f"user{number}@example.com"))

    def app(self, *others, **options):
        people = Tokens({token(name): who for name, who in PEOPLE.items()})
        return inbox([self.agent, *others] if others else self.agent, authenticate=people, **options)


def quoting(answers, checkpointer, **options):
    """An agent whose one node waits for a price, and adds it to `answers`."""

    def quote(state) -> Step[Literal["waiting", "priced"]]:
        waited = yield from wait_for(state, "price", "What should we charge?", timeout=3600)
        if waited.outcome == "waiting":
            return Step("waiting")
        answers.append(waited.value)
        return Step("priced")

    graph = Graph(
        "quotes", "quote", [quote], [Edge("quote", "waiting", "waiting"), Edge("quote", "priced", "completed")]
    )
    return graph.compile(Scripted([]), checkpointer=checkpointer, name="quotes", **options)


@contextmanager
def serving(app, **options):
    """The address of the app, on a port of its own."""
    with listen("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", **options))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        address = f"{'https' if 'ssl_certfile' in options else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(30)
