"""One refund agent for every host. Its bank is a file, so that it outlives a killed process."""

import json
import os
import signal
import time
from pathlib import Path

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import Postgres, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Ask, Budget
from interlock.models import Propose, Scripted

ANA = Principal("ana", scopes={"refunds:write"})
LEE = Principal("lee", scopes={"approve"})


def as_json(who):
    return {"id": who.id, "scopes": sorted(who.scopes), "tenant": who.tenant}


class Bank:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._file = self.folder / "payments"
        self._file.touch()

    def _rows(self):
        return [json.loads(line) for line in self._file.read_text().splitlines()]

    def pay(self, ctx, order_id):
        with open(self._file, "a") as file:
            print(json.dumps([ctx.run_id, order_id, ctx.idempotency_key]), file=file)
        if order_id == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        if order_id == "lost":
            raise ConnectionError
        if order_id == "slow":
            eventually((self.folder / f"release-{ctx.run_id.replace('/', '-')}").exists)
        return {"refunded": order_id}

    def release(self, run_id):
        (self.folder / f"release-{run_id.replace('/', '-')}").touch()

    def find(self, key):
        return next(({"refunded": order_id} for _, order_id, known in self._rows() if known == key), None)

    def paid(self, run_id=None):
        return [order_id for run, order_id, _ in self._rows() if run_id in (run, None)]


def eventually(check, seconds=40):
    until = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < until, "it did not come about in time"
        time.sleep(0.02)
    return value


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
        return bank.find(ctx.idempotency_key)

    def pay(ctx: ToolContext, order_id: str) -> dict:
        """Refund an order."""
        return bank.pay(ctx, order_id)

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
    return refunds(Bank(folder), Postgres(url, lease=1) if url else SQLite(Path(folder) / "runs.db"), name="refunds")


def from_environment():
    return stored(os.environ["REFUNDS_FOLDER"], os.environ.get("REFUNDS_URL"))
