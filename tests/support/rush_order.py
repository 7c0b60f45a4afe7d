"""An application with a command of its own. Its store is runs.db, in the working directory."""

from dataclasses import dataclass, replace

from interlock import Noted, tool
from interlock.checkpointers import SQLite
from interlock.extensions import Command, Event
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted


@dataclass(frozen=True)
class Rushed(Event, name="orders.rushed"):
    id: str | None
    days: int
    by: str | None


@dataclass(frozen=True, kw_only=True)
class Rush(Command):
    """Tell the agent that the order is urgent."""

    name = "rush"
    days: int
    rush_id: str | None = None

    def with_id(self, delivery_id):
        return replace(self, rush_id=self.rush_id or delivery_id)

    def is_repeat(self, state):
        return any(isinstance(it, Rushed) and it.id and it.id == self.rush_id for it in state.public.events)

    def record(self, runner):
        runner.journal.record(Rushed(self.rush_id, self.days, self.by and self.by.id))
        runner.journal.record(Noted(f"The order must arrive within {self.days} days."))
        yield from ()


def agent(meanwhile=lambda: None):
    @tool(effect="read")
    def look() -> str:
        """Look at the order."""
        meanwhile()
        return "It is packed."

    def notices(prompt):
        return " ".join(each.text for each in prompt.messages if each.role == "notice")

    model = Scripted([Propose("look"), "It is packed.", notices])
    return agent_loop().compile(model, [look], checkpointer=SQLite("runs.db"), name="orders")
