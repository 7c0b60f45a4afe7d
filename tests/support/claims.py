"""An insurer whose claims wait for documents, then for an adjuster's decision, and then for a manager's approval."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from interlock import Edge, Principal, Retry, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Wait
from interlock.guards import Above, Arg, Result
from interlock.hosts.web import Tokens, inbox
from interlock.models import Scripted

from .office import Skipping, token

DAY = 86400
ANA = Principal("ana")
STAFF = {
    "ana": ANA,
    "lee": Principal("lee", {"approve"}),
    "max": Principal("max", {"adjust"}),
    "mia": Principal("mia", {"adjust"}),
}
PAY = {"verdict": "pay", "amount": 90, "inspected": True}


class Documents(BaseModel):
    pages: int


class Assessment(BaseModel):
    verdict: Literal["pay", "look again"]
    amount: Decimal = Field(gt=0, description="In euros, after the excess.")
    inspected: bool
    inspected_on: date | None = None
    damage: list[str] = []
    note: str = "none"


class Insurer:
    """`paid` is the outside world, `errors` what the next payments raise, and `stops` what `on_stop` has heard."""

    def __init__(self, store=None, first="documents", payload=Assessment, script=("We are on it.",) * 5, **options):
        self.paid, self.errors, self.stops, self.clock, self.store = [], [], [], Skipping(), store or Memory()

        @tool(effect="write", ask=Above("amount", 100), retry=Retry(attempts=1))
        def pay_out(amount: Decimal) -> str:
            """Pay a claim."""
            if self.errors:
                raise self.errors.pop(0)
            self.paid.append(amount)
            return "paid"

        is_usual = payload is Assessment
        stages = [
            Wait(first, "Send your documents.", event="scanned", payload=Documents, timeout=timedelta(days=30)),
            Wait("assess", "An adjuster has it.", by="adjust", payload=payload, timeout=timedelta(days=7)),
            Do("pay", pay_out, {"amount": Result("assess")["amount"] if is_usual else 1}),
            End("paid", "It is paid."),
            End("lapsed", "Your claim has lapsed."),
        ]
        edges = [
            Edge(first, "arrived", "assess"),
            Edge(first, "timeout", "lapsed"),
            *([Edge("assess", "arrived", "assess", Arg("verdict") == "look again")] if is_usual else []),
            Edge("assess", "arrived", "pay"),
            Edge("assess", "timeout", "escalated"),
            Edge("pay", "done", "paid"),
            Edge("pay", "failed", "escalated"),
        ]
        self.flow = Flow("claims", first, stages, edges)
        options = {"checkpointer": self.store, "clock": self.clock, "on_stop": self.stops.append, **options}
        self.agent = self.flow.compile(Scripted(script), **options)

    def file(self, run_id="c", principal=ANA):
        return self.agent.run("My roof leaks.", run_id, principal)

    def assessing(self, run_id="c"):
        self.file(run_id)
        return self.agent.signal(run_id, "scanned", {"pages": 3})

    def app(self, **options):
        return inbox(self.agent, authenticate=Tokens({token(name): who for name, who in STAFF.items()}), **options)
