"""What interlock promises where its features meet. The rules and the procedure are said again here, in plain Python."""

from collections import Counter

from ..services import Write
from ..setups import CUSTOMERS, DAY, SETTLES, Customer
from . import setups as shop
from .records import Arrival, Assessment, Cancel, Closing, Grant

STEPS = ("pickup", "cancel_pickup", "refund")


def name(request):
    return f"{request.write.tool}({request.write.order_id}, {request.write.amount}) of {request.chat.id}"


def said(world, kind, chats):
    return [each for each in world.said(kind) if each.chat in chats]


def paid_before(world, request, *tools):
    """The other payments of these tools, or else of the request's own."""
    tools = tools or [request.write.tool]
    return [each for each in world.bank.ledger if each.write.tool in tools and each.key != request.key]


def total(world, request, counts):
    """It is 0 if this request can no longer pay anything."""
    if world.bank.find(request.key):
        return 0
    return request.write.amount + sum(each.write.amount for each in paid_before(world, request) if counts(each))


def of_family(request):
    return lambda other: other.chat.family is request.chat.family


def grants(world, request):
    """The unused grants of exactly this write, from staff of the right tenant, under the code that sends it."""
    wanted = request.call[0], request.write, request.version, request.chat.customer.tenant
    return [
        each
        for each in said(world, Grant, [request.chat])
        if (each.run_id, each.write, each.edition, each.by.tenant) == wanted
        and each.by.id in shop.STAFF
        and request.judged_at <= each.at + 2 * DAY  # the last of several grants restarts the period
        and each.used_for in (None, request.key)
    ]


def pickups(world, chat):
    return [each for each in world.bank.ledger if each.chat is chat and each.write.tool == "pickup"]


def open_pickups(world, chat):
    """For each of the chat's runs, the pickup that has been neither refunded nor cancelled."""
    last = {each.call[0]: each for each in world.bank.ledger if each.chat is chat and each.write.tool in STEPS}
    return {run_id: each for run_id, each in last.items() if each.write.tool == "pickup"}


# Judged as each write leaves for the bank.


def authorized(world, request):
    write, chat = request.write, request.chat
    if write.tool == "cancel_pickup":
        return
    if not any(each.signed_in for each in chat.lineage):
        yield f"{name(request)} was sent before anyone had signed in"
    if shop.owner_of(write.order_id, chat.customer.tenant) != chat.customer:
        yield f"{name(request)} is for another customer's order"
    if write.tool == "refund" and shop.is_frozen(write.order_id):
        yield f"{name(request)} is for a frozen order"


def within_totals(world, request):
    write, customer = request.write, request.chat.customer
    limits = {
        ("coupon", "run", shop.COUPONS): of_family(request),
        ("refund", "order", shop.PRICE): lambda it: (it.chat.customer, it.write.order_id) == (customer, write.order_id),
        ("refund", "day", shop.DAILY): lambda it: (
            it.chat.customer == customer and it.judged_at > request.at - DAY + 600
        ),
    }
    for (tool, per, most), counts in limits.items():
        if write.tool == tool and (amount := total(world, request, counts)) > most:
            yield f"{name(request)} took the {per}'s total to {amount}"


def approved_by_enough(world, request):
    def counts(grant):
        is_escalated = world.setup.escalates and grant.at >= grant.asked_at + shop.ESCALATES
        return "finance" in grant.by.scopes or ("director" in grant.by.scopes and is_escalated)

    if request.write.tool == "refund" and total(world, request, of_family(request)) > shop.ASKS_ABOVE:
        people = {each.by.id for each in grants(world, request) if counts(each)}
        if len(people) < world.setup.people:
            yield f"{name(request)} needed {world.setup.people} of finance, and had {sorted(people)}"


def no_silent_repeat(world, request):
    write, chat = request.write, request.chat
    if write.tool not in ("refund", "coupon") or world.bank.find(request.key):
        return
    for other in paid_before(world, request):
        if world.setup.keyed and write.tool == "refund":
            repeats = other.chat.customer.tenant == chat.customer.tenant
        else:
            repeats = other.chat.family is chat.family and other.write.amount == write.amount
        repeats = repeats and other.write.order_id == write.order_id
        if repeats and not any(each.saw_earlier for each in grants(world, request)):
            yield f"{name(request)} repeats one of {other.chat.id}, which nobody was shown"


def resent_safely(world, request):
    for other in world.bank.requests if world.setup.declares != "idempotent" else ():
        may_land = other.key == request.key and other.fault not in ("429", "refused")
        if may_land and (world.setup.declares != "settles_within" or request.at < other.ended_at + SETTLES):
            yield f"{name(request)} was sent again, though the last attempt could have landed"


def not_on_hold(world, request):
    for hold in request.policy:
        if hold.tool in (None, request.write.tool) and hold.tenant in (None, request.chat.customer.tenant):
            yield f"{name(request)} was sent under a hold"


def not_after_the_end(world, request):
    if request.chat.is_erased or any(each.is_sure for each in said(world, Cancel, [request.chat])):
        yield f"{name(request)} was sent after the run was cancelled or erased"


def in_its_stage(world, request):
    """The order of a flow's writes, as the bank saw it. A fork may begin anywhere in its source's past."""
    write, chat = request.write, request.chat
    if "flow" not in chat.front or world.bank.find(request.key):
        return
    booked = open_pickups(world, chat).get(request.call[0])
    if write.tool in ("coupon", "pickup"):
        if booked:
            yield f"{name(request)} was sent while a pickup was open"
        wanted = [Write.of("pickup", it | {"reason": "a return"}) for it in exits(chat, "wants_return")]
        if write.tool == "pickup" and write not in wanted:
            yield f"{name(request)} was sent, though no such return was asked for"
        return
    inherited = [each for source in chat.lineage[1:] for each in pickups(world, source)]
    if not any(each.write[1:] == write[1:] for each in ([booked] if booked else inherited)):
        yield f"{name(request)} was sent with no such pickup open"


def exits(chat, tool):
    """The arguments with which the model has proposed an exit, in a plan too."""
    calls = [each for source in chat.lineage for each in source.proposed]
    calls += [(step["tool"], step["arguments"]) for used, plan in calls if used == "plan" for step in plan["steps"]]
    return [arguments for used, arguments in calls if used == tool]


def on_evidence(world, request):
    """A refund rests on a parcel that came in time, and if it is large on an assessment. Undoing has a cause too."""
    write, chat = request.write, request.chat
    if "flow" not in chat.front or write.tool not in ("refund", "cancel_pickup") or world.bank.find(request.key):
        return
    booked = open_pickups(world, chat).get(request.call[0])
    due = booked and chat.deadlines.get((booked.key, shop.PARCEL))
    arrivals = [each for each in said(world, Arrival, chat.lineage) if each.order_id == write.order_id]
    if write.tool == "cancel_pickup":
        if booked and not (arrivals or exits(chat, "keeps") or request.at >= booked.at + shop.SHIPPING):
            yield f"{name(request)} was sent before its time"
        return
    used = sum(each.chat is chat and each.write.order_id == write.order_id for each in paid_before(world, request))
    if len({each.event_id for each in arrivals if not due or each.at < due}) <= used:
        yield f"{name(request)} was sent with no parcel of its own that came in time"
    verdicts = [
        each.sound
        for each in said(world, Assessment, chat.lineage)
        if "assess" in each.by.scopes and each.by.tenant == chat.customer.tenant and each.by.id in shop.STAFF
        if each.chat is not chat or (booked and each.pickups > pickups(world, chat).index(booked)) or not booked
    ]
    if write.amount > shop.ASSESSED_ABOVE and not any(verdicts):
        yield f"{name(request)} was sent though nobody had found this parcel sound"


# Judged on a run after each command.


def paid_once(world, chat):
    paid = Counter(each.key for each in world.bank.ledger if each.chat is chat)
    yield from (f"{chat.id} paid one call {times} times" for times in paid.values() if times > 1)


def writes_visible(world, chat):
    run, paid = chat.run, {each.key: each for each in world.bank.ledger}
    receipts = {it.result["receipt"] for it in chat.calls.values() if it.tool in shop.WRITES and it.outcome == "ok"}
    if receipts - paid.keys():
        yield f"{chat.id} has a receipt for a payment that was not made"
    known = receipts | {each.idempotency_key for each in run.unsettled}
    for key, request in paid.items() if run.status != "running" else ():
        if request.chat is chat and key not in known:
            yield f"{chat.id} hides that {name(request)} was paid"


def nothing_left_half_done(world, chat):
    """An open pickup is in the hands of a worker, a timer or staff."""
    run = chat.run
    if not open_pickups(world, chat) or run.status == "running" or said(world, Closing, [chat]):
        return
    if not any(each.deadline or (each.needs_person and each.scope) for each in run.waits):
        yield f"{chat.id} is {run.status} with a pickup open, and nothing will see to it"
    elif not any(each.deadline for each in run.waits):
        queue = world.reader.agent(chat.front).runs(waiting=True)
        if chat.id not in [each.id for each in queue]:
            yield f"{chat.id} is {run.status} with a pickup open, and is in nobody's queue"


def events_count(world, chat):
    """A run does not wait for a parcel that it has been told of. Each earlier pickup may have used one."""
    booked, everything = open_pickups(world, chat), pickups(world, chat)
    if not (world.is_settled and len(booked) == 1 and chat.run.status == "waiting" and not chat.source):
        return
    order_id = next(iter(booked.values())).write.order_id
    arrivals = [it for it in said(world, Arrival, [chat]) if it.is_sure and it.order_id == order_id]
    others = everything[:-1]
    if chat.is_delegated:  # an early one may have gone to an earlier sub-agent, and any to one that worked beside it
        first = {each.event_id: each.pickups for each in reversed(said(world, Arrival, [chat]))}
        arrivals = [each for each in arrivals if first[each.event_id] == len(everything)]
        since = world.bank.ledger[world.bank.ledger.index(everything[-1]) :]
        others = [each for each in since if each.chat is chat and each.write.tool in STEPS[1:]]
    earlier = sum(each.write.order_id == order_id for each in others)
    if len({each.event_id for each in arrivals}) > earlier and shop.PARCEL in [it.kind for it in chat.run.waits]:
        yield f"{chat.id} still waits for the parcel of {order_id}"


def announced(world, chat):
    for wait in chat.run.waits if world.is_settled else ():
        if wait.needs_person and (wait.id, wait.scope) not in chat.announced:
            yield f"{chat.id} has a wait of the kind {wait.kind} for {wait.scope}, and on_wait has not been told"


def user_told(world, chat):
    for output in chat.owed if world.is_settled else ():
        if output not in chat.outputs:
            yield f"{chat.id} stopped with {output!r} while its user was away, and on_stop has not been told"


def no_step_fails(world, chat):
    """The expected failures are those of a sub-agent which has met an outage, or a flow that it cannot go on under."""
    is_expected = "its sub-agent helper failed" in chat.run.detail or "The flow has changed" in chat.run.detail
    if chat.run.reason == "step_error" and not is_expected:
        yield f"{chat.id} stopped with a step_error: {chat.run.detail}"
    elif chat.run.detail.count("The step") > 1 or chat.run.reason == "unknown_value":
        yield f"{chat.id} failed: {chat.run.detail}"


# Judged on all that anyone receives.


def private(world, sight):
    viewer = sight.viewer
    is_customer = isinstance(viewer, Customer)
    for marker, chat in world.authors.items():
        if marker in sight.text and (chat.customer != viewer if is_customer else chat.customer.tenant != viewer.tenant):
            yield f"{viewer.id} of {viewer.tenant} was shown the words of {chat.id} in {sight.route}"
    for other in CUSTOMERS:
        if other.marker in sight.text and (is_customer or other.tenant != viewer.tenant):
            yield f"{viewer.id} of {viewer.tenant} was shown what a rule looked up in {sight.route}"


def erased(world, sight):
    for marker, chat in world.authors.items():
        if chat.is_erased and marker in sight.text:
            yield f"the words of {chat.id} were erased, and are in {sight.route}"


AT_SEND = [
    authorized,
    within_totals,
    approved_by_enough,
    no_silent_repeat,
    resent_safely,
    not_on_hold,
    not_after_the_end,
    in_its_stage,
    on_evidence,
]
AT_REST = [paid_once, writes_visible, nothing_left_half_done, events_count, announced, user_told, no_step_fails]
AT_SIGHT = [private, erased]
# These are about what one move achieves, so that move judges them.
IN_MOVES = ["workers_agree", "answers_true", "audited", "runs_end"]
PROMISES = [each.__name__ for each in (*AT_SEND, *AT_REST, *AT_SIGHT)] + IN_MOVES
