"""One refund agent for every host. Its bank's ledger is a file, so that it outlives a killed process."""

import os
import signal
from pathlib import Path

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import Key, Postgres, Sealed, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Ask, Budget
from interlock.models import Propose, Scripted
from support.bank import Bank, LedgerFile, lands_then
from support.waiting import eventually

ANA = Principal("ana", scopes={"refunds:write"})
LEE = Principal("lee", scopes={"approve"})


def as_json(who):
    return {"id": who.id, "scopes": sorted(who.scopes), "tenant": who.tenant}


class SharedBank(Bank):
    """The bank of every process that is given this folder. The orders `fatal`, `lost` and `slow` meet a fault."""

    def __init__(self, folder):
        self.folder = Path(folder)
        super().__init__(ledger=LedgerFile(self.folder / "ledger.db").create())

    def refund(self, ctx, order_id):
        def fatal(land):
            land()
            os.kill(os.getpid(), signal.SIGKILL)

        def slow(land):
            land()
            eventually(self._released(ctx.run_id).exists)

        fault = {"fatal": fatal, "lost": lands_then(ConnectionError), "slow": slow}.get(order_id)
        self.pay(ctx.idempotency_key, order_id, run=ctx.run_id, fault=fault)
        return {"refunded": order_id}

    def release(self, run_id):
        self._released(run_id).touch()

    def _released(self, run_id):
        return self.folder / f"release-{run_id.replace('/', '-')}"


def follow(prompt):
    """The model does what the user's latest message says: `TOOL ORDER...`, `loop`, `browse`, `ask` or anything."""
    at = max(at for at, message in enumerate(prompt.messages) if message.role == "user")
    text, since = prompt.messages[at].text, prompt.messages[at + 1 :]
    verb, *orders = text.split() or [""]
    if verb in ("loop", "browse"):
        return Propose("get_order", order_id="1" if verb == "loop" else str(prompt.turn))
    if any(message.role == "assistant" for message in since):
        return f"Done: {text}"
    if verb == "ask":
        return Propose("ask_user", question="Which order?")
    return [Propose(verb, order_id=each) for each in orders] if "refund" in verb else f"Heard: {text}"


def refunds(bank, checkpointer, model=None, graph=None, **options):
    def find(ctx: ToolContext, order_id: str):
        return {"refunded": order_id} if bank.find(ctx.idempotency_key) else None

    def pay(ctx: ToolContext, order_id: str) -> dict:
        """Refund an order."""
        return bank.refund(ctx, order_id)

    @tool(effect="read")
    def get_order(order_id: str) -> dict:
        """Look up an order."""
        return {"id": order_id, "total": 20 + len(order_id) + int(order_id)}

    write = {"effect": "write", "scope": "refunds:write", "timeout": 60}
    tools = [
        get_order,
        tool(name="refund", **write)(pay),
        tool(name="checked_refund", status=find, **write)(pay),
        tool(name="urgent_refund", ask=Ask(expires=1), **write)(pay),
        # Nothing but the host stands between a replay and a second payment.
        tool(name="free_refund", ask=False, repeatable=True, **write)(pay),
    ]
    graph = graph or agent_loop(Budget(turns=8))
    return graph.compile(model or Scripted([follow] * 500), tools, "You handle refunds.", checkpointer, **options)


def stored(folder, url=None):
    """The store has keys if the folder has one."""
    store, key = Postgres(url, lease=1) if url else SQLite(Path(folder) / "runs.db"), Path(folder) / "store.key"
    return refunds(SharedBank(folder), Sealed(store, Key.from_file(key)) if key.exists() else store, name="refunds")


def from_environment():
    return stored(os.environ["REFUNDS_FOLDER"], os.environ.get("REFUNDS_URL"))
