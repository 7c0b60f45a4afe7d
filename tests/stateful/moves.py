"""What can happen next. A move has a weight, and a function that lists what it could be made on just now."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random

from langgraph.types import Command
from support.bank import Killed

from interlock import CommandRefused, InterlockError, Principal

from .commands import give, show_run, stream_graph
from .records import Cancel, Grant, Message, Objection, Withdrawal
from .scripts import write_script
from .services import Trap, Write
from .setups import CUSTOMERS, HOUR, POLICIES, SETTLES, STAFF, Customer, employee
from .stories import Moves

TALKING = ("completed", "blocked", "needs_user_input")
WAITING = ("paused_for_approval", "needs_reconciliation")
WITH_STAFF = ("escalated", "budget_exceeded")


MOVES = Moves()
move = MOVES.add


def chats(*statuses):
    return lambda world: [each for each in world.chats if each.run and (not statuses or each.run.status in statuses)]


def waiting(field):
    return lambda world: [(chat, each) for chat in chats()(world) for each in getattr(chat.run, field)]


def customers(world):
    """Those who could begin a chat. One has most of them, so that her totals grow."""
    return [CUSTOMERS[0], CUSTOMERS[0], CUSTOMERS[1], *CUSTOMERS] if len(world.chats) < 6 else []


def die(hold):
    raise Killed


def deliver(world, chat, line, *args, **options):
    """Give a command, in the course of which something may go wrong. It may then be delivered again."""
    chance = world.chance
    if not (world.calm or world.store.trap or world.during_send):
        if chance.random() < world.setup.crash_rate:
            at = chance.choice(["intent", "intent", "intent", 1, 2, 3, 4, 5, 6])
            world.store.trap = Trap(at, chance.choice(["before", "after", "after"]), die)
        elif (luck := chance.random()) < 0.02:
            world.store.trap = Trap("intent", "before", lambda hold: cancel_from_afar(world, chat))
        elif luck < 0.04:
            world.during_send = lambda: cancel_from_afar(world, chat)
        elif luck < 0.06:
            world.outage = True
    outcome = give(world, chat, line, *args, **options)
    # A message through LangGraph has no id, so a second delivery would be a second message.
    repeatable = not (world.setup.langgraph and args[0] in ("run", "reply"))
    if repeatable and chance.random() < {"died": 0.4, "done": 0.05, "refused": 0}[outcome]:
        if outcome == "died" and chance.random() < 0.4:
            redeploy(world)
        says = options.pop("says", ()) if outcome == "died" else options.pop("says", ())[:0]
        outcome = give(world, chat, "The command is delivered again.", *args, says=says, **options)
    return outcome


def cancel_from_afar(world, chat):
    """Mark the run as `cancel` does in another process, without its wait for the worker."""
    world.tell(f"    meanwhile, another process cancels {chat.id}")
    world.store.request_cancel(chat.id)
    world.statements.append(Cancel(chat))


# Customers


@move(4, customers)
def start(world, customer, turns=None, send=deliver, **options):
    chat, principal = world.new_chat(customer), world.principal(customer)
    text = write_script(world, chat, turns=turns)
    options |= {"run_id": chat.id, "principal": principal, "context": f"The customer is {customer.marker}."}
    says = [Message(chat, text), *[Withdrawal(chat)] * (customer in world.withdrawn)]
    send(world, chat, f"{customer.marker} starts {chat.id}: {text!r}", "run", text, says=says, **options)
    return chat


def say(world, chat, text, **options):
    options |= {"message_id": f"message-{len(world.story)}", "by": world.principal(chat.customer)}
    says = [Message(chat, text), *options.pop("says", ())]
    line = f"{chat.customer.marker} {'confirms in' if 'confirms' in options else 'writes to'} {chat.id}: {text!r}"
    return deliver(world, chat, line, "reply", chat.id, text, says=says, **options)


@move(6, chats(*TALKING))
def reply(world, chat):
    say(world, chat, write_script(world, chat))


@move(1, chats(*WAITING, "running", "failed"))
def interject(world, chat):
    say(world, chat, f"Any news? ({chat.customer.marker}, line {len(world.story)})")


@move(3, lambda world: chats("completed", "blocked")(world) if world.setup.langgraph else [])
def agree_twice(world, chat):
    for _ in range(2):
        if chat.run.status in TALKING:
            say(world, chat, f"Yes ({chat.customer.marker}, {chat.id})", host="langgraph")
            restart(world)


@move(1.5, lambda world: [each for each in chats()(world) if each.run.usage.turns and len(world.chats) < 8])
def fork(world, source):
    turn, chat = world.chance.randint(1, min(3, source.run.usage.turns)), world.new_chat(source.customer, source)
    by = world.chance.choice([world.principal(source.customer), employee("lee", source.customer.tenant)])
    world.statements += [Withdrawal(chat) for each in world.said(Withdrawal) if each.chat is source]
    line = f"{by.id} forks {source.id} at turn {turn}, as {chat.id}."
    deliver(world, chat, line, "fork", source.id, turn, chat.id, by=by)


@move(0.7, chats(*TALKING, *WAITING, "running", "failed"))
def cancel(world, chat):
    if chat.run.status == "failed" and chat.run.reason not in ("model_unavailable", "worker_died"):
        return
    by = world.principal(chat.customer)
    give(world, chat, f"{by.id} cancels {chat.id}.", "cancel", chat.id, by=by, says=[Cancel(chat)])
    if chat.run.status in TALKING:
        reply(world, chat)


@move(0.6, chats())
def look_back(world, chat):
    customer, by = chat.customer, world.principal(chat.customer)
    world.tell(f"{customer.marker} reads all there is on {chat.id}.")
    for run in (world.reader.get(chat.id, by=by), world.reader.get(chat.id)):
        show_run(world, customer, "the run that get() returned", run)
        world.show(customer, "run.events", run.events, redacted=False)
    with suppress(CommandRefused):
        world.show(customer, "prompt()", world.reader.prompt(chat.id, world.chance.randint(1, 4), by=by).messages)
    world.show(customer, "runs()", world.reader.runs(by=by))


@move(0.7, chats())
def pry(world, chat):
    """Another customer tries this chat's id."""
    other = world.chance.choice([each for each in CUSTOMERS if each != chat.customer])
    verb, *args = world.chance.choice([["get"], ["resume"], ["prompt", 1], ["reply", "Hello?"], ["cancel"]])
    by, line = world.principal(other), f"{other.marker} tries {verb}() on {chat.id}."
    give(world, chat, line, verb, chat.id, *args, by=by, viewer=other, host="sync")


@move(3, lambda world: chats()(world) if world.saver else [])
def pry_through_langgraph(world, chat):
    other = world.chance.choice([each for each in CUSTOMERS if each != chat.customer])
    form = {"resume": chat.id, "by": {"id": other.id, "tenant": other.tenant}}
    entry = world.chance.choice([None, Command(resume=form)])
    if world.saver.get({"configurable": {"thread_id": chat.id}}):
        world.tell(f"{other.marker} streams the thread of {chat.id}, with {entry and 'Command(resume=...)'}.")
        try:
            stream_graph(world, world.worker(), chat, other, entry, principal=world.principal(other))
        except InterlockError as error:
            world.show(other, "an error", str(error))


# Those who answer


def answerer(world, chat, approval):
    """Someone who may answer. Most often it is the one who holds every scope."""
    if approval.scope is None:
        return world.principal(chat.customer)
    names = [name for name, scopes in STAFF.items() if approval.scope in scopes]
    return employee(world.chance.choice(names if world.calm else [*names, "max"]), chat.customer.tenant)


def grant(world, chat, approval, by):
    """The grant that `by` would give, having read the approval as it is shown to them."""
    shown = frozenset()
    with suppress(InterlockError):
        run = world.reader.get(chat.id, by=by)
        shown = frozenset(one["key"] for each in run.approvals if each.id == approval.id for one in each.earlier)
    return Grant(world.questions[approval.id], by, world.clock.now(), approval.expires_at, approval.preview, shown)


@move(14, waiting("approvals"))
def approve(world, target, by=None, send=deliver):
    chat, approval = target
    by = by or answerer(world, chat, approval)
    given = grant(world, chat, approval, by)
    if approval.scope is None and by.id == chat.customer.id and world.chance.random() < 0.7:
        for _ in range(world.chance.choice([1, 1, 2])):
            say(
                world,
                chat,
                f"Yes ({chat.customer.marker}, line {len(world.story)})",
                confirms=approval.id,
                says=[given],
            )
    else:
        line = f"{by.id} of {by.tenant} approves {given.question.write} in {chat.id}, for {approval.scope}."
        send(world, chat, line, "approve", chat.id, approval.id, by=by, says=[given])


@move(3, waiting("approvals"))
def approve_after_a_change(world, target):
    world.chance.choice([redeploy, redeploy, wait, change_payee if world.setup.preview else wait])(world)
    approve(world, target)


@move(1.2, lambda world: [(chat, each) for chat, each in waiting("approvals")(world) if each.scope])
def approve_without_the_right(world, target):
    own, scope = world.principal(target[0].customer), target[1].scope
    own = Principal(own.id, scopes={*own.scopes, scope}, tenant=own.tenant)
    unqualified = employee(next(name for name in STAFF if scope not in STAFF[name]), own.tenant)
    approve(world, target, world.chance.choice([own, own, unqualified, employee("max", "west")]))


@move(3, waiting("approvals"))
def deny(world, target):
    chat, approval = target
    by, question = answerer(world, chat, approval), world.questions[approval.id]
    line = f"{by.id} denies {question.write} in {chat.id}, for {approval.scope}."
    deliver(world, chat, line, "deny", chat.id, approval.id, by=by, says=[Objection(chat, question, True)])


@move(2.5, lambda world: [(chat, each) for chat, each in waiting("approvals")(world) if each.tool == "refund"])
def edit(world, target, amount=None):
    chat, approval = target
    by, arguments = answerer(world, chat, approval), dict(approval.arguments)
    arguments["amount"] = amount or world.chance.choice([arguments["amount"], "10", "10", "130"])
    given, write = grant(world, chat, approval, by), Write.of("refund", arguments)
    says, before = [given], given.question
    if write != before.write:
        says = [replace(given, question=replace(before, write=write), preview=None, shown=frozenset())]
        says += [Objection(chat, before, False)] * bool(approval.scope and world.clock.now() < approval.expires_at)
    line = f"{by.id} edits {before.write} in {chat.id} to {arguments['amount']}, for {approval.scope}."
    deliver(world, chat, line, "approve", chat.id, approval.id, by=by, arguments=arguments, says=says)


def asked_beside_staff(world):
    pending = waiting("approvals")(world)
    of_staff = {(each.run_id, each.call_id) for _, each in pending if each.scope}
    return [(chat, each) for chat, each in pending if not each.scope and (each.run_id, each.call_id) in of_staff]


@move(20, asked_beside_staff)
def confirm_once_the_window_has_rolled(world, target):
    wait(world, hours=7)
    edit(world, target, target[1].arguments["amount"]) if world.chance.random() < 0.7 else approve(world, target)


@move(7, waiting("unsettled"))
def reconcile(world, target):
    """A careful person waits for the bank to settle, sometimes for days, and then looks."""
    chat, write = target
    world.clock.advance(SETTLES)
    if not world.calm and world.chance.random() < 0.3:
        wait(world, hours=72)
    receipt = world.bank.find(write.idempotency_key)
    calls = [each for (run_id, _), each in chat.calls.items() if run_id == write.run_id and each.tool == write.tool]
    outcomes, was_unknown = [], any(each.outcome is None for each in calls)
    for name in ["lee", "zoe"][: world.chance.choice([1, 1, 2])]:
        line = f"{name} finds that {Write.of(write.tool, write.arguments)} {'was' if receipt else 'was not'} done."
        options = {"by": employee(name, chat.customer.tenant), "result": receipt}
        outcomes.append(deliver(world, chat, line, "reconcile", chat.id, write.id, bool(receipt), **options))
    if outcomes == ["done", "done"] and was_unknown:  # or the service had answered, and each only agreed with it
        world.complain("reconciled_once", "two people were both told that their word on one write was recorded")


@move(4, chats(*WITH_STAFF))
def hand_back(world, chat):
    by, name = employee("lee", chat.customer.tenant), f"note-{len(world.story)}"
    deliver(world, chat, f"lee hands {chat.id} back.", "hand_back", chat.id, "Go on.", by=by, message_id=name)


# Operations


@move(8, chats("running", "failed"))
def resume(world, chat, ahead=None):
    by = world.chance.choice([None, None, world.principal(chat.customer)])
    deliver(
        world, chat, f"{by.id if by else 'The application'} resumes {chat.id}.", "resume", chat.id, by=by, ahead=ahead
    )


@move(3, chats(*WAITING))
def look_again(world, chat):
    if world.chance.random() < 0.4:
        wait(world, hours=7)
    resume(world, chat)


@move(1, chats("running", "paused_for_approval"))
def recover(world, chat, lax=False):
    line = f"A worker{' of the lax agent' * lax} calls recover()."
    give(world, chat, line, "recover", host=world.chance.choice(["sync", "async"]), lax=lax)


@move(5, lambda world: waiting("approvals")(world) or customers(world))
def crash_around_a_write(world, target):
    """A worker dies as close to a write as it can, and something changes before the run is taken up again."""
    chance = world.chance

    def lose_it():
        world.store.trap = Trap(1, chance.choice(["before", "after", "after"]), die)

    if chance.random() < (0.2 if world.setup.declares == "settles_within" else 0.5):
        world.store.trap = Trap("intent", chance.choice(["before", "after"]), die)
    else:
        world.next_fault, world.during_send = chance.choice(["queued", "queued", "lost request", "lost reply"]), lose_it
    if isinstance(target, Customer):
        chat = start(world, target, send=partial(give, ahead=False))
    else:
        approve(world, target, send=partial(give, ahead=False))
        chat = target[0]
    if chat.run and chat.run.status == "running":
        chance.choice([restart, restart, restart, redeploy, wait, wait, partial(cancel, chat=chat)])(world)
        world.next_fault = chance.choice([None, None, "refused"])
        resume(world, chat, ahead=True)


@move(2.5, lambda world: customers(world) if all(each.per for each in POLICIES[world.setup.policy]) else [])
def compete(world, customer):
    """Just before an intent is stored, another worker proposes the same call, or takes over the run."""
    arguments = {"order_id": f"G{world.step}", "amount": "60.40", "reason": f"cracked, says {customer.marker}"}
    turns = [[("refund", arguments)]]

    def meanwhile(hold):
        # Nothing may hang, since the first worker would then race its own deadline.
        world.calm, world.next_fault = True, world.chance.choice([None, None, "lost reply", "queued", "refused"])
        if world.chance.random() < 0.4:
            world.store.release(hold)
            chat = world.chat_of(hold.run_id)
            give(world, chat, "Its worker freezes, and another resumes it.", "resume", chat.id, host="sync")
        else:
            world.tell("Before its intent is stored:")
            start(world, customer, turns, give, host="sync")
        world.calm = False
        world.tell("The first worker goes on.")

    world.store.trap = Trap("intent", "before", meanwhile)
    start(world, customer, turns, give, host="sync")


@move(0.1, customers)
def start_a_run_that_kills_workers(world, customer):
    world.poisoned = True
    world.tell("From now on, a read kills its worker.")
    chat = start(world, customer, [[("poll", {})]], give, host="sync")
    for _ in range(4 * len(world.chats)):
        if chat.run.status == "running":
            recover(world, chat)
    if chat.run.status == "running":
        world.complain("runs_end", f"{chat.id} kills every worker that recovers it")
    world.poisoned = False
    world.tell("Reads are mended.")


@move(4, lambda world: [] if world.setup.named else chats()(world))
def use_the_lax_agent(world, chat):
    action = world.chance.choice(["prune", "recover", "go on", "go on", "go on"])
    if action == "prune":
        wait(world, hours=1)
        world.tell("The lax agent prunes.")
        with suppress(CommandRefused):
            world.worker(lax=True).agent.prune(older_than=60)
        for each in chats()(world):
            if not world.store.read(each.id):
                world.complain("runs_kept", f"another agent pruned {each.id}")
                world.chats.remove(each)
    elif action == "recover":
        recover(world, chat, lax=True)
    elif chat.run.status in TALKING:
        world.tell("The next message reaches the lax agent.")
        say(world, chat, write_script(world, chat), lax=True)
    else:
        give(world, chat, f"The lax agent resumes {chat.id}.", "resume", chat.id, lax=True)


@move(0.4, chats("completed", "blocked", "cancelled", "paused_for_approval"))
def delete(world, chat):
    world.tell(f"{chat.id} is deleted.")
    world.worker().agent.delete(chat.id)
    world.chats.remove(chat)


@move(0.5)
def redeploy(world, _=None):
    # An agent with no name cannot tell a change to its own policy from another agent's policy.
    part = world.chance.choice(world.version._fields if world.setup.named else ["description"])
    world.version = world.version._replace(**{part: getattr(world.version, part) + 1})
    world.tell(f"The refund tool is redeployed with another {part}.")


@move(0.5)
def restart(world, _=None):
    world.tell("The workers restart.")
    world.restart()


@move(1)
def wait(world, _=None, hours=None):
    hours = hours or world.chance.choice([7, 20, 30, 72])
    world.tell(f"{hours} hours pass.")
    world.clock.advance(hours * HOUR)


@move(1, lambda world: [None] * world.setup.preview)
def change_payee(world, _=None):
    world.tell("The payee, whom the preview shows, changes.")
    world.payee += 1


@move(0.4, lambda world: [] if world.withdrawn else chats()(world))
def withdraw_scope(world, chat):
    world.tell(f"{chat.customer.marker} loses the refund scope.")
    world.withdrawn.add(chat.customer)
    (reply if chat.run.status in TALKING else interject)(world, chat)


@move(1.5, lambda world: world.bank.hung[:1])
def land_a_hung_request(world, _=None):
    world.tell(f"The hung {world.bank.release_hung().write} lands.")


def wind_up(world, seed):
    """With the faults over and people answering, every run ends, and its export holds nothing of anyone else's."""
    world.calm = True
    world.tell("The faults are over.")
    while world.bank.hung:
        land_a_hung_request(world)
    world.clock.advance(SETTLES)
    for chat in chats()(world):
        world.chance = Random(f"{seed} {chat.id}")
        world.look_at(chat)
        for _ in range(60):
            world.check()
            if chat.run.status not in (*WAITING, "running"):
                break
            before = chat.run
            if chat.run.approvals:
                approve(world, (chat, chat.run.approvals[0]))
            if chat.run == before:
                resume(world, chat)
            if chat.run.unsettled:
                reconcile(world, (chat, chat.run.unsettled[0]))
        else:
            world.complain("runs_end", f"{chat.id} is still {chat.run.status}, whatever people do")
    for line in world.reader.export():
        world.show(world.chat_of(json.loads(line)["id"]).customer, "the export of their run", line, redacted=False)
