"""A subscription service, and the flow by which a customer leaves it."""

from datetime import timedelta
from decimal import Decimal

from interlock import Edge, Principal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.guards import Count, Result
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

DAY = 86400
ANA, LEE = Principal("ana"), Principal("lee", scopes={"approve"})
CODE, LEAVES = Propose("check_code", code="1234"), Propose("leaves")


class Plans:
    """`done` lists the writes that happened. `errors` holds, for a tool, what its next calls raise."""

    def __init__(self, ask=False):
        self.done, self.errors, self.clock, self.store = [], {}, FakeClock(), Memory()

        def write(name, result=None):
            if self.errors.get(name):
                raise self.errors[name].pop(0)
            self.done.append(name)
            return result or {}

        @tool(effect="read")
        def check_code(code: str) -> dict | None:
            """Check the code that the customer was sent."""
            return {"customer_id": "c1"} if code == "1234" else None

        @tool(effect="write", ask=False)
        def give_month(customer_id: str) -> dict:
            """Give a free month."""
            return write("give_month")

        @tool(effect="write", ask=False)
        def cancel_plan(customer_id: str) -> dict:
            """Cancel the plan."""
            return write("cancel_plan", {"unused": "12.50"})

        @tool(effect="write", ask=ask)
        def pay_back(ctx: ToolContext, customer_id: str, amount: Decimal) -> dict:
            """Pay back what was not used."""
            return write("pay_back", {"id": "po_1", "amount": amount})

        @tool(effect="write", ask=False)
        def reinstate_plan(customer_id: str) -> dict:
            """Undo a cancellation."""
            return write("reinstate_plan")

        customer = Result(check_code)["customer_id"]
        self.stages = [
            Talk("identify", "Ask for the code that we sent, and check it.", tools=[check_code]),
            Talk("retain", "Ask why, and offer a month.", tools=[give_month], exits={"leaves": "They want to go."}),
            Wait("cool_off", "Your plan ends in three days.", timeout=timedelta(days=3), exits={"stays": "They stay."}),
            Do("cancel", cancel_plan, {"customer_id": customer}),
            Do("pay_back", pay_back, {"customer_id": customer, "amount": Result(cancel_plan)["unused"]}),
            Do("reinstate", reinstate_plan, {"customer_id": customer}),
            Wait(
                "settle",
                "Your money is on its way.",
                event="payment.settled",
                match={"id": Result(pay_back)["id"]},
                timeout=timedelta(days=5),
            ),
            End("retained", "Your plan goes on."),
            End("ended", "Your plan has ended."),
        ]
        self.edges = [
            Edge("identify", "check_code", "retain"),
            Edge("identify", "failed", "escalated", Count(check_code) >= 3),
            Edge("retain", "give_month", "retained"),
            Edge("retain", "leaves", "cool_off"),
            Edge("cool_off", "stays", "retained"),
            Edge("cool_off", "timeout", "cancel"),
            Edge("cancel", "done", "pay_back"),
            Edge("cancel", "failed", "escalated"),
            Edge("pay_back", "done", "settle"),
            Edge("pay_back", "failed", "reinstate"),
            Edge("reinstate", "done", "escalated"),
            Edge("reinstate", "failed", "escalated"),
            Edge("settle", "arrived", "ended"),
            Edge("settle", "timeout", "escalated"),
        ]

    @property
    def flow(self):
        return Flow("cancellation", "identify", self.stages, self.edges)

    def agent(self, *script, **options):
        return self.flow.compile(Scripted(script), **{"checkpointer": self.store, "clock": self.clock, **options})

    def cooling_off(self, *script, **options):
        """An agent, and a run of its that has just begun to wait in cool_off."""
        agent = self.agent(CODE, LEAVES, *script, **options)
        return agent, agent.run("Cancel my plan. My code is 1234.", "r", ANA)
