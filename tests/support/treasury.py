"""One payment, for trying holds, notices and approvals by several people on each host."""

from interlock import Principal, tool
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted

ANA, KIM = Principal("ana"), Principal("kim", {"hold"})
BO, CY, EVE = Principal("bo", {"finance"}), Principal("cy", {"finance"}), Principal("eve", {"director"})


class Treasury:
    """`asked` and `stops` have what `on_wait` and `on_stop` took. While `outages` last, each of those raises."""

    def __init__(self, ask=False, outages=0, **policy):
        self.paid, self.asked, self.stops, self.outages = [], [], [], outages

        @tool(effect="write", ask=ask, **policy)
        def pay(amount: int) -> str:
            """Pay a supplier."""
            self.paid.append(amount)
            return "receipt"

        self.pay = pay

    def _receive(self, told, news):
        if self.outages:
            self.outages -= 1
            raise ConnectionError("The pager is down.")
        told.append(news)

    def on_wait(self, run):
        self._receive(self.asked, run.waits[0].scope)

    def on_stop(self, run):
        self._receive(self.stops, run.status)

    def agent(self, store, **options):
        model = Scripted([Propose("pay", amount=500), "Paid."])
        return agent_loop().compile(model, [self.pay], "", store, **{"name": "treasury", **options})
