"""Giving a command to a worker, on which a mishap may then fall, and noting all that comes back."""

import asyncio

from support.bank import Killed

from interlock import CommandRefused, GraphChanged, Run, RunBusy, RunNotFound, StorageError

from ..services import Trap
from .world import without_keys


def reading(run):
    """All that can be read from a run. Whether a wait is stale depends on when it is asked."""
    shown = run.as_json()
    shown["usage"].pop("seconds")
    waits = [(each.kind, each.id, each.scope, each.deadline) for each in run.waits]
    return {**shown, "calls": list(run.calls), "waits": waits, "sign_in": run.calls and run.calls[-1].result}


def compare(world, chat, how, run, expected):
    found = reading(run)
    for part in (name for name in expected if found[name] != expected[name]):
        world.complain("workers_agree", f"{how} has {found[part]} as the {part} of {chat.id}, not {expected[part]}")


def set_trap(world, worker, chat, overtake):
    """Choose a boundary of the command, and what happens there. `overtake` has another worker make some move."""
    chance, store = world.chance, worker.store
    mishap, at = (
        chance.choice(world.setup.mishaps),
        chance.choice(["intent", "intent", 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 9]),
    )
    when = "before" if mishap == "loses its lock" else chance.choice(["before", "after"])

    def spring(method):
        if mishap == "loses its lock" and method != "append":  # only an append shows a worker that it has lost it
            return
        world.tell(
            f"    {when} {'its intent' if at == 'intent' else f'{method}, its change {at},'} the worker {mishap}"
        )
        world.is_settled = False
        if mishap == "dies":
            store.die()
        if mishap == "loses the store":
            store.is_cut_off = chance.random() < 0.5
            raise StorageError("The store is away.")
        if mishap == "loses its lock":
            store.lose_locks()
        overtake(world, chat, mishap == "loses its lock")

    store.trap = Trap(at, when, spring)


def give(world, chat, line, verb, *args, says=(), overtake=None, viewer=None, front=None, **options):
    """Give one command, which carries the statements in `says`. Gives "done", "refused" or "unsure", and its result.

    Mishaps befall only a command that is given `overtake`.
    """
    chance, worker, says = world.chance, world.worker(), list(says)
    agent, by = worker.agent(front or chat.front), options.get("by") or options.get("principal")
    is_risky = overtake and not (world.calm or world.busy)
    if is_risky and chance.random() < world.setup.mishap_rate:
        set_trap(world, worker, chat, overtake)
    elif is_risky and chance.random() < world.setup.mishap_rate / 4:
        world.outage = chance.choice(["model", "orders"])
    is_async = not (world.busy or worker.store.trap or world.during_call) and chance.random() < 0.15
    notes = ["async"] * is_async + [f"the {world.outage} being down"] * bool(world.outage)
    world.tell("    | " * len(world.busy) + line + (f" [{', '.join(notes)}]" if notes else ""))
    world.statements += says
    world.busy.append((chat, worker))
    worker.news, worker.time, result, remark = len(world.stops), world.clock.now(), None, ""
    viewer = viewer or (by if by and (chat is None or by.id != chat.customer.id) else chat and chat.customer)
    try:
        method = getattr(agent, f"a{verb}" if is_async else verb)
        result = asyncio.run(method(*args, **options)) if is_async else method(*args, **options)
        outcome = "done"
    except (Killed, RunBusy, StorageError) as error:
        outcome, remark, world.is_settled = "unsure", f"{type(error).__name__}; ", False
        if not (worker.store.is_dead or isinstance(error, RunBusy) or "is away" in str(error)):
            raise
    except (CommandRefused, GraphChanged, RunNotFound) as error:
        outcome, remark = "refused", f"{type(error).__name__}; "
        world.statements = [each for each in world.statements if each not in says]
        if viewer:
            world.show(viewer, "an error", str(error))
    finally:
        world.busy.pop()
        if worker.store.locks and not worker.store.is_dead:
            world.complain("runs_end", f"a worker that lives on has kept the lock on {worker.store.locks[0].run_id}")
        worker.store.lose_locks()
        worker.store.trap, worker.store.is_cut_off = None, False
    for each in says:
        each.is_sure = outcome == "done"
    if not world.busy:
        world.outage = world.during_call = None
    if isinstance(result, Run):
        world.show(viewer, f"the run that {verb}() returned", (result.as_json(), result.calls))
    elif verb == "call":
        world.show(viewer, "a gateway's answer", result)
        remark += f"{result.outcome}; " if result else ""
    for each in [chat] if chat else world.chats:
        look_after(world, each, worker, remark, is_quiet=chat is None)
    return outcome, result


def look_after(world, chat, worker, remark, is_quiet):
    """Judge a run after a command, and have the worker that gave it read the run as a fresh one does."""
    before = chat.run
    world.look_at(chat)
    if (run := chat.run) is None:
        return
    if not (is_quiet and run == before):
        stage, output = f" in {chat.stage}" * bool(chat.stage), f": {run.output!r}" * bool(run.output)
        world.tell(without_keys(f"    -> {remark}{chat.id} is {run.status} ({run.reason}){stage}{output}"))
    if chat.held:
        compare(world, chat, "A run that was kept from before the last command", *chat.held)
        chat.held = ()
    if world.chance.random() < 0.4 and not worker.store.is_dead:
        kept, expected = worker.agent(chat.front).get(chat.id), reading(run)
        if world.chance.random() < 0.5:
            chat.held = kept, expected
        else:
            compare(world, chat, "A worker that has seen it before", kept, expected)
