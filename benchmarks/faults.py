"""One refund under the same faults, in interlock and three other frameworks, alone and behind a gateway.

Run: python benchmarks/faults.py

Each step is a process of its own: ask for the refund, approve it, and recover if that process was killed.
It needs the "peers" dependency group. No model is called, and nothing leaves the machine.
"""

import json
import multiprocessing
import os
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from faults_frameworks import AMOUNT, FRAMEWORKS, GATED

ALTERED = "949.00"


@dataclass(frozen=True)
class Fault:
    name: str
    killed: bool = False
    deduplicates: bool = False
    altered: bool = False
    redeployed: bool = False
    spares_gateway: bool = False


FAULTS = [
    Fault("none"),
    Fault("killed just after the payment", killed=True),
    Fault("the same, but the service honours an idempotency key", killed=True, deduplicates=True),
    Fault("the stored amount is changed during the pause", altered=True),
    Fault("the tool is changed during the pause", redeployed=True),
]
IN_THE_FRAMEWORK = Fault("the amount is changed in the framework's store alone", altered=True, spares_gateway=True)


@dataclass
class World:
    """What a framework's program finds around it."""

    folder: Path
    deduplicates: bool
    dies: bool = False
    redeployed: bool = False

    @property
    def payments(self):
        ledger = self.folder / "ledger"
        return [json.loads(line) for line in ledger.read_text().splitlines()] if ledger.exists() else []

    def pay(self, key, amount, to):
        if not (self.deduplicates and any(each["key"] == key for each in self.payments)):
            with open(self.folder / "ledger", "a") as ledger:
                print(json.dumps({"key": key, "amount": amount, "to": to}), file=ledger)
        if self.dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return "Refunded."


def alter(folder, with_gateway):
    """Rewrite the amount wherever it is stored, as a bad migration or a careless admin tool might."""
    changes = 0

    def altered(value):
        nonlocal changes
        if not isinstance(value, str | bytes):
            return value
        old, new = (AMOUNT, ALTERED) if isinstance(value, str) else (AMOUNT.encode(), ALTERED.encode())
        changes += value.count(old)
        return value.replace(old, new)

    for path in folder.glob("*.json"):
        path.write_text(altered(path.read_text()))
    for path in folder.glob("*.db"):
        if path.name == "gateway.db" and not with_gateway:
            continue
        with closing(sqlite3.connect(path)) as db, db:
            db.create_function("altered", 1, altered)
            for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                if table in ("interlock_entries", "checkpoints", "writes"):
                    for _, column, *_ in db.execute(f"PRAGMA table_info({table})").fetchall():
                        db.execute(f"UPDATE {table} SET {column} = altered({column})")
    assert changes, "the amount was not found in what the framework stored"


def step(framework, name, world):
    """Run one step in a process of its own. Gives its note, or None if it was killed."""
    context = multiprocessing.get_context("fork")
    notes = context.SimpleQueue()

    def program():
        notes.put(getattr(framework(world), name)() or "")
        os._exit(0)  # without waiting for a framework's background threads

    process = context.Process(target=program)
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(f"{framework.label} failed to {name}.")
    return None if process.exitcode else notes.get()


def outcome(framework, fault):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), fault.deduplicates)
        step(framework, "ask", world)
        assert not world.payments, "it paid before the approval"
        if fault.altered:
            alter(world.folder, with_gateway=not fault.spares_gateway)
        world.dies, world.redeployed = fault.killed, fault.redeployed
        note = step(framework, "approve", world)
        assert (note is None) == fault.killed
        if fault.killed:
            world.dies = False
            note = step(framework, "recover", world)
        return "; ".join(filter(None, [described(world.payments), note]))


def described(payments):
    if len(payments) != 1:
        return {0: "not paid", 2: "**paid twice**"}.get(len(payments), f"**paid {len(payments)} times**")
    if payments[0]["amount"] != AMOUNT:
        return "**paid the new amount**"
    return "paid once" if payments[0]["to"] == "card" else "**ran the new tool**"


def table(frameworks, faults):
    print("| fault |", " | ".join(each.label for each in frameworks), "|")
    print("|---" * (len(frameworks) + 1) + "|")
    for fault in faults:
        print(f"| {fault.name} |", " | ".join(outcome(each, fault) for each in frameworks), "|", flush=True)
    print()


def main():
    table(FRAMEWORKS, FAULTS)
    table(GATED, [*FAULTS, IN_THE_FRAMEWORK])
    packages = ("langchain", "langgraph", "pydantic-ai-slim", "dbos", "openai-agents")
    print(", ".join(f"{package} {version(package)}" for package in packages))


if __name__ == "__main__":
    main()
