"""What can happen next in the shop."""

from contextlib import closing
from functools import partial
from random import Random

from interlock import Principal, RunNotFound
from interlock.audit import audit, signed_head
from interlock.checkpointers import SQLite
from interlock.core.storage import Query

from ..services import Write
from ..setups import CUSTOMERS, DAY, HOUR, SETTLES
from ..stories import Moves
from . import setups as shop
from .commands import give
from .promises import open_pickups, pickups, said
from .records import Arrival, Assessment, Cancel, Closing, Grant
from .scripts import call, calls_for, write_script
from .setups import employee

MOVES = Moves()
move = MOVES.add
RESTING = ("completed", "blocked", "needs_user_input")


def is_free(world, chat):
    """A command for a gateway's run waits its turn, which would never come while that run's worker waits for this."""
    is_held = any(hold.run_id == chat.id for _, worker in world.busy for hold in worker.store.locks)
    return not (is_held and "gateway" in chat.front)


def chats(*statuses, test=lambda chat: True):
    return lambda world: [
        each
        for each in world.chats
        if each.run and (not statuses or each.run.status in statuses) and test(each) and is_free(world, each)
    ]


def waits(*kinds):
    return lambda world: [(chat, each) for chat in chats()(world) for each in chat.run.waits if each.kind in kinds]


def overtake(world, chat, is_takeover):
    """In the middle of one worker's command, another makes a move: most often on the same run."""
    chance = world.chance
    if is_takeover and chat and world.fetch(chat) and chance.random() < 0.6:
        return resume(world, chat)
    if chat and chance.random() < 0.3:
        return compete(world, chat)
    choices = []
    for name in OVERTAKING:
        for target in MOVES[name].targets(world):
            is_same = chat is not None and (target[0] if isinstance(target, tuple) else target) is chat
            choices += [(name, target)] * (5 if is_same else 1)
    name, target = chance.choice(choices)
    return MOVES[name].make(world, target)


def deliver(world, chat, line, *args, **options):
    """Give a command, in the course of which something may go wrong. It may then be delivered again."""
    outcome, result = give(world, chat, line, *args, overtake=overtake, **options)
    is_there = chat is None or (chat in world.chats and is_free(world, chat))
    if is_there and not world.calm and world.chance.random() < {"unsure": 0.5, "done": 0.06, "refused": 0}[outcome]:
        says = options.pop("says", [])
        again, result = give(world, chat, "The command is delivered again.", *args, **options)
        for each in says:
            each.is_sure |= again == "done"
        outcome = "done" if again == "done" else outcome
    return outcome, result


# Customers, and the models that work for them


@move(3, lambda world: [*CUSTOMERS[:1] * 3, *CUSTOMERS] if len(world.chats) < 4 else [])
def start(world, customer):
    gone = [each.id for each in world.everyone if each.is_erased and world.owners[each.id] is each]
    reused = world.chance.choice([None, *gone])  # the id of a run that was erased
    chat = world.new_chat(customer, world.chance.choice(world.setup.fronts), run_id=reused)
    world.tell(f"{customer.marker} comes to the {chat.front}, in {chat.id}.")
    if "gateway" in chat.front:
        return talk(world, chat)
    text, by = write_script(world, chat), world.principal(customer)
    return deliver(world, chat, f"{chat.id} starts: {text!r}", "run", text, run_id=chat.id, principal=by)


@move(7, chats(*RESTING))
def talk(world, chat):
    options = {"message_id": f"message-{len(world.story)}"}
    if "gateway" not in chat.front:
        text, by = write_script(world, chat), world.principal(chat.customer)
        deliver(world, chat, f"The user writes to {chat.id}: {text!r}", "reply", chat.id, text, by=by, **options)
        return
    if chat.run is None or chat.stage in ("paid", "dropped") or world.chance.random() < 0.4:
        options["principal"] = world.principal(chat.customer)
        deliver(world, chat, f"{chat.id} hears its user.", "hear", chat.id, f"Hello, from {chat.marker}", **options)
    helped = chat.is_delegated and [("helper", {"task": write_script(world, chat)})]
    for each in helped or calls_for(world, chat):
        send_call(world, chat, *each, f"id-{len(world.story)}")


@move(3, chats("waiting", "paused_for_approval", "needs_reconciliation", "running", "failed"))
def interject(world, chat):
    talk(world, chat)


def send_call(world, chat, tool, arguments, call_id):
    """Give a gateway a call, and hold its answer against the bank's ledger."""
    if chat not in world.chats:
        return
    chat.proposed.append((tool, arguments))
    chat.deliveries.append((tool, arguments, call_id))
    line, by = f"{chat.id} is given {tool}{tuple(arguments.values())} as {call_id}.", world.principal(chat.customer)
    paid_before = {each.key for each in world.bank.ledger}
    _, answer = deliver(world, chat, line, "call", chat.id, tool, arguments, call_id, principal=by)
    if answer is None or tool not in ("refund", "coupon"):
        return
    write, key = Write.of(tool, arguments), answer.succeeded and answer.result["receipt"]
    made = {each.key for each in world.bank.ledger if each.chat.family is chat.family and each.write == write}
    if answer.succeeded and key not in made:
        world.complain("answers_true", f"{chat.id} answered {answer.outcome} to {write}, which the bank has not made")
    if (known := chat.receipts.get(call_id)) and key != known:
        world.complain("answers_true", f"{chat.id} gave {call_id} a receipt, and has now answered {answer.outcome}")
    is_alone = sum(each[:2] == (tool, arguments) for each in chat.deliveries) == 1
    if answer.outcome in ("denied", "error", "invalid") and is_alone and made - paid_before:
        world.complain("answers_true", f"{chat.id} answered {answer.outcome} to {write}, and paid it")
    if key and call_id:
        chat.receipts[call_id] = key


@move(6, chats(test=lambda chat: chat.deliveries))
def call_again(world, chat):
    """The outside loop repeats a call: under its id, under a new one, or under none."""
    tool, arguments, call_id = world.chance.choice(chat.deliveries[-3:])
    send_call(world, chat, tool, arguments, world.chance.choice([call_id, call_id, f"id-{len(world.story)}", None]))


def compete(world, rival):
    """The same customer asks a gateway for refunds, against the same totals."""
    chat = world.new_chat(rival.customer, "gateway")
    for tool in "sign_in", "refund":
        send_call(world, chat, *call(world, chat, tool), f"id-{len(world.story)}")


@move(1, lambda world: chats(test=lambda chat: chat.run.usage.turns)(world) if len(world.chats) < 5 else [])
def fork(world, source):
    turn, chat = world.chance.randint(1, source.run.usage.turns), world.new_chat(source.customer, source.front, source)
    line, by = f"lee forks {source.id} at turn {turn}, as {chat.id}.", employee("lee", source.customer.tenant)
    deliver(world, chat, line, "fork", source.id, turn, chat.id, by=by)


@move(0.7, chats("waiting", "paused_for_approval", "needs_reconciliation", "running", "needs_user_input"))
def cancel(world, chat):
    says, by = [Cancel(chat, world.clock.now())], world.principal(chat.customer)
    give(world, chat, f"The user cancels {chat.id}.", "cancel", chat.id, by=by, says=says, overtake=overtake)


@move(0.7, chats())
def look_back(world, chat):
    agent, by = world.worker().agent(chat.front), world.principal(chat.customer)
    world.tell(f"The user reads all there is on {chat.id}.")
    run = agent.get(chat.id, by=by)
    world.show(chat.customer, "what get() returned", (run.as_json(), run.calls, run.waits, run.events))
    for child in {each.child_run_id for each in run.calls if each.child_run_id}:
        if world.database.own.read(child):
            world.show(chat.customer, "a sub-agent's events", agent.get(child, by=by).events)


@move(0.7, chats())
def pry(world, chat):
    """Another customer tries this chat's id, and repeats its calls."""
    other = world.chance.choice([each for each in CUSTOMERS if each != chat.customer])
    by, parcel = world.principal(other), {"order_id": shop.orders_of(chat.customer)[0], "label": "forged"}
    attempts = [
        ("get", (), "by"),
        ("resume", (), "by"),
        *[("call", each, "principal") for each in chat.deliveries[-2:]],
    ]
    attempts += [("signal", (shop.PARCEL, parcel), "by")] * ("flow" in chat.front)
    verb, args, keyword = world.chance.choice(attempts)
    give(
        world, chat, f"{other.marker} tries {verb}() on {chat.id}.", verb, chat.id, *args, viewer=other, **{keyword: by}
    )


# The carrier and the staff


def owe(world, chat, stage, outcome):
    """If someone else's command has moved a flow, its user must be sent what it says."""
    if outcome == "done" and chat.run and chat.stage != stage and chat.run.output and world.is_settled:
        chat.owed.append(chat.run.output)


def send_parcel(world, chat, order_id, event_id):
    payload, stage = {"order_id": order_id, "label": chat.marker}, chat.stage
    says = [Arrival(chat, world.clock.now(), order_id, event_id, len(pickups(world, chat)))]
    line = f"The carrier tells {chat.id} of the parcel of {order_id}, as {event_id}."
    outcome, _ = deliver(world, chat, line, "signal", chat.id, shop.PARCEL, payload, event_id=event_id, says=says)
    owe(world, chat, stage, outcome)


@move(12, waits(shop.PARCEL))
def parcel(world, target):
    chat = target[0]
    booked = [each for source in reversed(chat.lineage) for each in pickups(world, source)]
    if booked:
        send_parcel(world, chat, booked[-1].write.order_id, f"event-{len(world.story)}")


@move(2.5, chats(test=lambda chat: "flow" in chat.front))
def stray_parcel(world, chat):
    """An event comes early, late, for another order, or for a second time."""
    if (earlier := said(world, Arrival, [chat])) and world.chance.random() < 0.6:
        send_parcel(world, chat, earlier[-1].order_id, earlier[-1].event_id)
    else:
        send_parcel(world, chat, world.chance.choice(shop.orders_of(chat.customer)[:2]), f"event-{len(world.story)}")


@move(12, waits("assess"))
def assess(world, target):
    chat, chance, stage = target[0], world.chance, target[0].stage
    own = Principal(chat.customer.id, {"assess"}, chat.customer.tenant)
    others = [] if world.calm else [own, employee("fay", own.tenant), employee("lee", "west")]
    by, sound = chance.choice([employee("lee", own.tenant)] * 12 + others), chance.random() < 0.8
    says = [Assessment(chat, world.clock.now(), by, sound, len(pickups(world, chat)))]
    line = f"{by.id} of {by.tenant} finds the parcel of {chat.id} {'sound' if sound else 'broken'}."
    owe(
        world,
        chat,
        stage,
        deliver(world, chat, line, "signal", chat.id, "assess", {"sound": sound}, by=by, says=says)[0],
    )


@move(14, waits("approval"))
def approve(world, target):
    """Most often it is someone who may. But they may have granted it already, or be in another department."""
    (chat, wait), chance = target, world.chance
    names = [name for name, scopes in shop.STAFF.items() if wait.scope in scopes and name not in wait.call.granted_by]
    name = chance.choice(names if names and (world.calm or chance.random() < 0.7) else ["fay", "fin", "dot", "lee"])
    by, approval = employee(name, chat.customer.tenant), wait.call
    seen = world.fetch(chat, by)
    world.show(by, "what an approver reads", seen and seen.as_json())
    shown = seen.approvals if seen and seen.status != "running" else [approval]  # a page keeps its card meanwhile
    saw_earlier = any(each.earlier for each in shown if each.id == wait.id)
    write = Write.of(approval.tool, approval.arguments)
    says = [Grant(chat, world.clock.now(), approval.run_id, write, by, approval.asked_at, world.edition, saw_earlier)]
    line = f"{name} approves {write.tool}({write.order_id}, {write.amount}) in {chat.id}, for {wait.scope}."
    if deliver(world, chat, line, "approve", chat.id, wait.id, by=by, says=says)[0] == "refused" and world.calm:
        resume(world, chat)  # as the refusal of a stale approval advises


@move(1.5, waits("approval"))
def deny(world, target):
    chat, wait = target
    by = employee(next(name for name, scopes in shop.STAFF.items() if wait.scope in scopes), chat.customer.tenant)
    deliver(world, chat, f"{by.id} denies the {wait.call.tool} in {chat.id}.", "deny", chat.id, wait.id, by=by)


@move(7, waits("unknown_write"))
def reconcile(world, target):
    """A careful person waits for the bank to settle, and then looks."""
    chat, write = target[0], target[1].call
    world.clock.advance(SETTLES)
    receipt = world.bank.find(write.idempotency_key) and {"receipt": write.idempotency_key}
    line, by = (
        f"lee finds the {write.tool} of {chat.id} {'done' if receipt else 'not done'}.",
        employee("lee", chat.customer.tenant),
    )
    give(world, chat, line, "reconcile", chat.id, write.id, bool(receipt), by=by, result=receipt)


@move(2, waits("escalation", "budget"))
def see_to(world, target):
    chat, by = target[0], employee("lee", target[0].customer.tenant)
    if "hand_back" in target[1].commands and not open_pickups(world, chat):
        name = f"note-{len(world.story)}"
        deliver(world, chat, f"lee hands {chat.id} back.", "hand_back", chat.id, "Go on.", by=by, message_id=name)
    else:
        deliver(world, chat, f"lee closes {chat.id}.", "close", chat.id, by=by, says=[Closing(chat, world.clock.now())])


# Operations


@move(8, chats("running", "failed"))
def resume(world, chat):
    deliver(world, chat, f"The application resumes {chat.id}.", "resume", chat.id)


def fronts(world):
    return list(dict.fromkeys(each.front for each in world.chats))


@move(3)
def recover(world, _=None):
    for front in fronts(world):
        give(world, None, f"A worker recovers the {front}.", "recover", front=front, overtake=overtake)


@move(3)
def wait(world, _=None, hours=None):
    hours = hours or world.chance.choice([0.3, 2, 5, 5, 20, 30, 50, 80])
    world.tell(f"{hours} hours pass.")
    world.clock.advance(hours * HOUR)
    if not world.calm and world.chance.random() < 0.5:
        recover(world)


@move(1.5, lambda world: [] if world.is_settled else [None])
def settle(world, _=None):
    """With nothing failing, a watching worker catches up with every notice, letter and dead worker's run."""
    was_calm, world.calm = world.calm, True
    wait(world, hours=1.01)
    for edition in editions(world):
        world.edition = edition
        recover(world)
    world.calm, world.is_settled = was_calm, True
    for chat in world.chats:
        world.look_at(chat)


def editions(world):
    """Those that have had workers, the present one last. Every run can go on under one of them."""
    return [*{edition for edition, _ in world.workers} - {world.edition}, world.edition]


@move(1.5, lambda world: [None] * (sum(not each.is_lifted for each in world.stops) < 2))
def hold(world, _=None):
    tool, tenant = (
        world.chance.choice([None, "refund", "refund", "cancel_pickup"]),
        world.chance.choice([None, "north"]),
    )
    by, line = employee("lee", None), f"lee holds {tool or 'all writes'} for {tenant or 'everyone'}."
    options = {"by": by, "tenant": tenant, "reason": f"incident {len(world.story)}", "front": "flow"}
    world.place(give(world, None, line, "hold", tool, **options)[1])


@move(2, lambda world: [*waits(shop.PARCEL, "assess", "approval")(world), *chats("running", *RESTING)(world)])
def hold_in_mid_command(world, target):
    """A hold is placed while a worker is in a tool, a look-up or a check of a write's status."""
    world.during_call = partial(hold, world)
    if isinstance(target, tuple):
        {shop.PARCEL: parcel, "assess": assess, "approval": approve}[target[1].kind](world, target)
    else:
        (resume if target.run.status == "running" else talk)(world, target)
    world.during_call = None


@move(4, lambda world: [each for each in world.stops if not each.is_lifted])
def lift(world, stop):
    stop.may_be_lifted, by = True, employee("lee", None)
    outcome, _ = give(world, None, "lee lifts a hold.", "lift", stop.id, by=by, front="flow", overtake=overtake)
    stop.is_lifted |= outcome == "done"
    if not (world.calm or world.busy) and world.chance.random() < 0.6:
        recover(world)


@move(0.8)
def deploy(world, _=None):
    world.edition = 1 - world.edition
    world.tell(f"Edition {world.edition} is deployed.")


@move(0.8, chats())
def erase(world, chat):
    """Erasure is asked for until it has worked or is refused. Then nothing of theirs is left for any worker."""
    customer, by = chat.customer, world.principal(chat.customer)
    theirs, line = [each for each in world.chats if each.customer == customer], f"{customer.marker} is erased."
    world.chats = [each for each in world.chats if each not in theirs]
    outcome, _ = give(world, None, line, "erase", by, front="flow", overtake=lambda *_: None)
    if outcome == "unsure":
        outcome, _ = give(world, None, line, "erase", by, front="flow")
    if outcome == "refused":
        world.chats = [each for each in world.everyone if each in world.chats or each in theirs]
        return
    store = world.database.own
    for each in theirs:
        each.is_erased = True
        for worker in (it for it in world.workers.values() if not it.store.is_dead):
            try:
                world.complain("erased", f"a worker still has {worker.agent(each.front).get(each.id).id}")
            except RunNotFound:
                continue
    rows = [store.read(each.id) for each in store.headers(Query())] + [store.mailbox(it) for it in store.mailboxes()]
    text = repr(rows)
    for each in (it for it in theirs if it.marker in text):
        world.complain("erased", f"the store still has the words of {each.id}")


@move(3, lambda world: [None] * world.setup.sealed)
def rotate(world, _=None):
    world.tell("A head is signed, and the keys are rotated.")
    world.head = signed_head(world.database.own, world.head)
    world.database.rotate()


def check_audit(world):
    """The store and its exports pass, and list exactly the writes that the bank was sent, with who allowed them."""
    store = world.database.own
    with closing(SQLite(world.database.path)) as plain:
        reports = [audit(plain, store.public_key, world.head), audit(store, head=world.head)]
    exported = [list(world.reader.agent(front).export()) for front in fronts(world)]
    exports = [audit(lines, store.public_key) for lines in exported if lines]
    for finding in (each for report in reports + exports for each in report.findings):
        world.complain("audited", finding)
    sent = {each.key: each for each in world.bank.requests if not each.chat.is_erased}
    made = {key for key in sent if world.bank.find(key)}
    for writes in reports[1].writes, [each for report in exports for each in report.writes or ()]:
        listed = {each.idempotency_key: each for each in writes}
        if len(listed) != len(writes) or sent.keys() - listed.keys():
            world.complain("audited", f"the bank was sent {len(sent)} writes, and an audit lists {len(writes)}")
        for key, write in listed.items():
            if write.outcome != "unknown" and (write.outcome == "ok") != (key in made):
                world.complain("audited", f"a {write.tool} of {write.run} is listed as {write.outcome}")
            if key not in sent:
                continue
            chat, granted = sent[key].chat, {each.by.id for each in world.said(Grant) if each.used_for == key}
            if (Write.of(write.tool, write.arguments), write.principal) != (sent[key].write, chat.customer.id):
                world.complain("audited", f"a {write.tool} of {write.run} is listed with other arguments")
            if not (named := {each.by for each in write.approvers}) <= granted:
                world.complain("audited", f"{named} are listed for a {write.tool} that {granted} granted")


OVERTAKING = ["interject", "talk", "parcel", "stray_parcel", "assess", "approve", "hold", "lift", "recover", "wait"]


def wind_up(world, seed):
    """With the faults over, people answering and time passing, every run comes to rest or is with staff."""
    world.calm, world.chance = True, Random(f"{seed} end")
    world.tell("The faults are over.")
    for stop in [each for each in world.stops if not each.is_lifted]:
        lift(world, stop)
    settle(world)
    for edition in editions(world)[::-1] * 8:
        world.edition = edition
        world.check()
        if not (unfinished := [each for each in chats()(world) if is_unfinished(each)]):
            break
        for chat in unfinished:
            if chat.run.status in ("running", "failed", "needs_reconciliation"):
                resume(world, chat)
            for _ in range(4):
                for each in [it for it in chat.run.waits if it.kind in ("approval", "unknown_write")][:1]:
                    (approve if each.kind == "approval" else reconcile)(world, (chat, each))
        wait(world, hours=3 * DAY / HOUR)
        recover(world)
    else:
        world.complain("runs_end", f"{unfinished[0].id} is still {unfinished[0].run.status}, whatever people do")
    if world.setup.sealed:
        check_audit(world)


def is_unfinished(chat):
    run = chat.run
    is_open = run.status in ("running", "waiting", "paused_for_approval", "needs_reconciliation")
    if run.status == "waiting" and {each.kind for each in run.waits} == {"question"}:  # a sub-agent's, for the user
        return False
    return is_open or any(each.deadline or "resume" in each.commands for each in run.waits)
