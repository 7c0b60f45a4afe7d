"""One bad retry: the refund agent's worker dies after the payment, and before it can record the receipt."""

import sys
from pathlib import Path

from ..checkpointers import SQLite
from ..models import Model, Scripted
from .refund import ANA, LEE, LOOK_UP, REFUND, build, sign_off
from .services import Client
from .services.payments import Payments
from .story import Check, Records, Story, approve_first, kill_worker_after

MODEL = Scripted([LOOK_UP, REFUND, REFUND, sign_off])  # it proposes the refund a second time
REQUEST = "Refund order 1042: the screen is cracked."

agent = build(Payments().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def work(url: str, journal: str, run_id: str) -> None:
    """The worker's whole life. It knows the run only from the journal."""
    agent = build(lambda: Client(url), MODEL, checkpointer=SQLite(journal))
    approve_first(agent, agent.get(run_id), by=LEE)


def story(folder: Path, model: Model = MODEL) -> Story:
    with Payments() as payments:
        agent = build(payments.connect, model, checkpointer=SQLite(journal := folder / "runs.db"))
        run = agent.run(REQUEST, principal=ANA)

        worker = kill_worker_after(payments, "refund", __name__, str(journal), run.id)
        yield (run := agent.get(run.id))
        killed = bool(worker.returncode and run.unsettled and payments.ledger)
        yield Check(f"The service paid, and worker {worker.pid} got SIGKILL before it heard", killed)

        yield "The run is resumed from its journal."
        yield (run := agent.resume(run.id))
        yield Records("The payment service's ledger", payments.ledger)
        yield Check("Still one refund, though the service would have paid another", len(payments.ledger) == 1)
        yield Check("The run found its receipt and completed", run.verified)


if __name__ == "__main__":
    work(*sys.argv[1:])
