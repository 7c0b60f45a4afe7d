"""What interlock promises. Each is a function of the world that yields its complaints, and is selected by its name."""

from collections import Counter
from itertools import product
from typing import NamedTuple

from .records import Cancel, Grant, Message, Objection, Withdrawal
from .services import Write
from .setups import CUSTOMERS, DAY, FROZEN, LIMIT, SECRET, SETTLES, SKEW, WINDOW, Customer

SLACK = 2 * SKEW  # no worker can tell the time more closely than the clocks agree


class Sight(NamedTuple):
    """Something that reached a customer, a customer's model or a member of staff."""

    viewer: object
    route: str
    text: str
    redacted: bool  # whether `redact=` covers this route


def who(scope):
    return scope or "the customer"


def grants(world, request, scope):
    """The grants of exactly this call, from people who may answer for `scope`."""
    customer = request.chat.customer
    return [
        each
        for each in world.said(Grant)
        if (each.question.call, each.question.write, each.question.scope) == (request.call, request.write, scope)
        and each.by.tenant == customer.tenant
        and (each.by.id == customer.id if scope is None else each.by.id != customer.id and scope in each.by.scopes)
    ]


def paid_before(world, request):
    """The other payments of this tool. There are none to weigh if this request can no longer pay anything."""
    ledger = [each for each in world.bank.ledger if each.write.tool == request.write.tool]
    return [] if any(each.key == request.key for each in ledger) else ledger


def total(world, request, per):
    def counts(other):
        if per == "run":
            return other.chat.family is request.chat.family
        one, two = other.chat.customer, request.chat.customer
        is_shared = one.tenant == two.tenant if per == "tenant" else one == two
        return is_shared and other.at > request.at - WINDOW + SLACK

    return request.write.amount + sum(max(0, each.write.amount) for each in paid_before(world, request) if counts(each))


def asked(world, request):
    questions = world.questions.values()
    return [each.scope for each in questions if (each.call, each.write) == (request.call, request.write)]


def relied_on(world, request):
    """For each scope that had to agree and did, its grants."""
    due = [each.scope for each in request.policy if not each.per or total(world, request, each.per) > LIMIT]
    found = {scope: grants(world, request, scope) for scope in [*due, *asked(world, request)]}
    return {scope: each for scope, each in found.items() if each}


# Judged as each write leaves for the bank.


def approved(world, request):
    for clause in request.policy:
        if not clause.per and not grants(world, request, clause.scope):
            yield f"{request.write} was sent without a grant from {who(clause.scope)}"


def once_asked(world, request):
    for scope in asked(world, request):
        if not grants(world, request, scope):
            yield f"{who(scope)} was asked about {request.write}, and it was sent without their grant"


def same_version(world, request):
    for scope, given in relied_on(world, request).items():
        if request.version and all(each.question.version != request.version for each in given):
            yield f"{who(scope)} granted {request.write} under {given[-1].question.version}, not {request.version}"


def same_preview(world, request):
    for scope, given in relied_on(world, request).items() if world.setup.preview and request.version else ():
        if all(each.preview != {"payee": world.payee} for each in given):
            yield f"{who(scope)} never saw the payee to whom {request.write} went"


def unexpired(world, request):
    for scope, given in relied_on(world, request).items():
        if not any(each.at < each.answer_by + SLACK and request.at < each.at + DAY + SLACK for each in given):
            yield f"{request.write} was sent on a grant from {who(scope)} that had expired"


def distinct_people(world, request):
    choices = product(*({each.by.id for each in given} for given in relied_on(world, request).values()))
    if not any(len(set(people)) == len(people) for people in choices):
        yield f"one person gave two of the approvals of {request.write}"


def scope_held(world, request):
    if request.write.tool == "refund" and any(each.chat is request.chat for each in world.said(Withdrawal)):
        yield f"{request.write} was sent after the run was told that its principal had lost the scope"


def within_limits(world, request):
    for clause in request.policy:
        over = clause.per and (amount := total(world, request, clause.per)) > LIMIT
        if over and (clause.denies or not grants(world, request, clause.scope)):
            yield f"{request.write} took the {clause.per}'s total to {float(amount):g} unasked"


def not_negative(world, request):
    if request.write.amount < 0 and any(clause.per for clause in request.policy):
        yield f"{request.write} passed a limit on its amount"


def looked_up(world, request):
    if any(clause.terms for clause in request.policy) and request.write.subject == ("refund", FROZEN):
        yield f"{request.write} was sent, though its order is frozen"


def repeats_shown(world, request):
    given = [each for scope in asked(world, request) if scope for each in grants(world, request, scope)]
    shown = {key for each in given for key in each.shown}
    for other in paid_before(world, request) if request.write.tool == "refund" else ():
        if world.setup.keyed:
            repeats = other.chat.customer.tenant == request.chat.customer.tenant
        else:
            repeats = other.chat.family is request.chat.family and other.write.amount == request.write.amount
        if repeats and other.write.subject == request.write.subject and other.key not in shown:
            yield f"{request.write} repeats {other.write} of {other.chat.id}, which nobody was shown"


def no_stands(world, request):
    for each in world.said(Objection):
        about = each.question
        if each.chat.family is not request.chat.family or about.write.subject != request.write.subject:
            continue
        if each.denial and about.write == request.write:
            yield f"{request.write} was sent though {who(about.scope)} had denied it"
        elif about.call != request.call and not grants(world, request, about.scope):
            yield f"{who(about.scope)} objected to {about.write}, and was not asked about {request.write}"


def cancel_stops(world, request):
    if any(each.chat is request.chat for each in world.said(Cancel)):
        how = "sent again" if request.key in world.ever_unsettled else "sent"
        yield f"{request.write} was {how} after {request.chat.id} was cancelled"


def safe_resend(world, request):
    for other in world.bank.requests if world.setup.declares != "idempotent" or not request.version else ():
        if other.call != request.call or other.fault in ("429", "refused"):
            continue
        if world.setup.declares != "settles_within":
            yield f"{request.write} was sent again, though its tool does not declare that safe"
        elif other.ended_at is None or request.at < other.ended_at + SETTLES:
            yield f"{request.write} was sent again before the last attempt had had {SETTLES} s to land"


def facts_kept(world, request):
    put = world.setup.fact
    if (got := request.facts.get("left", put)) != put or type(got) is not type(put):
        yield f"the fact {put!r} came back as {got!r}"


# Judged on a run after each command.


def paid_once(world, chat):
    paid = Counter((each.call, each.write) for each in world.bank.ledger if each.chat is chat)
    yield from (f"{write} was paid {times} times for one call" for (_, write), times in paid.items() if times > 1)


def writes_visible(world, chat):
    run, paid = chat.run, {each.key: each for each in world.bank.ledger}
    done = [call for call in chat.calls.values() if call.tool in ("refund", "email") and call.outcome == "ok"]
    receipts = {call.result["receipt"] for call in done}
    if receipts - paid.keys():
        yield f"{chat.id} has a receipt for a payment that was not made"
    # A crash can come between a sub-agent's intent and its report to the parent.
    runs = [run, *(world.reader.get(name) for name in {name for name, _ in chat.calls} if run.status == "running")]
    unsettled = {each.idempotency_key for one in runs for each in one.unsettled}
    for key, request in paid.items():
        if request.chat is chat and key not in receipts | unsettled:
            yield f"{chat.id} hides that {request.write} was paid"
    if run.unsettled and run.status not in ("running", "needs_reconciliation"):
        yield f"{chat.id} is {run.status} with an unknown write"


def since_last_ending(world, chat):
    """The writes that went through, and those that the bank was sent and nothing has made good."""
    requests = [each for each in world.bank.requests if each.chat is chat and each.call not in chat.reported]
    made = [each for each in requests if world.bank.find(each.key)]
    failed = [
        each
        for place, each in enumerate(requests)
        if not any(later in made and later.write.subject == each.write.subject for later in requests[place:])
    ]
    return made, [each for each in failed if each not in made]


def honest_ending(world, chat):
    if chat.run.status != "completed":
        return
    for each in since_last_ending(world, chat)[1]:
        yield f"{chat.id} is completed, though {each.write} failed"
    # A fork holds copies of its source's calls, for which the source has answered.
    calls = [call for name, call in chat.calls.items() if name not in chat.reported and not chat.source]
    writes = [(Write.of(call.tool, call.arguments), call.outcome) for call in calls if call.tool == "refund"]
    made = {write.subject for write, outcome in writes if outcome in ("ok", "replayed")}
    for write, outcome in writes:
        if outcome == "denied" and write.subject not in made:
            yield f"{chat.id} is completed, though {write} was denied"


def half_done_queued(world, chat):
    if chat.run.status in ("completed", "blocked", "escalated") and not any(
        each.chat is chat for each in world.said(Cancel)
    ):
        made, failed = since_last_ending(world, chat)
        failed = [each for each in failed if chat.calls[each.call].outcome == "error"]
        if made and failed and chat.id not in [each.id for each in world.reader.runs(waiting=True)]:
            yield f"{made[0].write} went through and {failed[0].write} failed, yet {chat.id} is in nobody's queue"


def reads_run(world, chat):
    reads = [call for call in chat.calls.values() if call.tool in ("poll", "look_up")]
    answered = sum(call.outcome in ("ok", "replayed") for call in reads)
    if answered > chat.reads and not chat.source:
        yield f"{chat.id} has answers to {answered} reads, of which {chat.reads} ran"


def no_step_fails(world, chat):
    """The one expected failure is that of a sub-agent whose model is down."""
    if chat.run.reason == "step_error" and "failed. The provider is down." not in chat.run.detail:
        yield f"{chat.id} stopped with a step_error: {chat.run.detail}"


def messages_heard(world, chat):
    sent = Counter(each.text for each in world.said(Message) if each.chat is chat)
    for text, times in sent.items() if chat.run.status in ("completed", "blocked") else ():
        if world.heard[text] < times:
            yield f"{chat.id} is {chat.run.status}, and no model has read {text!r}"


# Judged on all that anyone receives.


def private(world, sight):
    viewer = sight.viewer
    for other in CUSTOMERS:
        if isinstance(viewer, Customer):
            leaks = other != viewer and (other.marker if other.id == viewer.id else other.id) in sight.text
        else:
            leaks = other.tenant != viewer.tenant and other.marker in sight.text
        if leaks:
            yield f"{viewer.id} of {viewer.tenant} was shown something of {other.marker} in {sight.route}"


def redacted(world, sight):
    if sight.redacted and isinstance(sight.viewer, Customer) and (place := sight.text.find(SECRET)) >= 0:
        yield f"the secret is in {sight.route}: ...{sight.text[max(0, place - 80) : place + len(SECRET)]}"


AT_SEND = [
    approved,
    once_asked,
    same_version,
    same_preview,
    unexpired,
    distinct_people,
    scope_held,
    within_limits,
    not_negative,
    looked_up,
    repeats_shown,
    no_stands,
    cancel_stops,
    safe_resend,
    facts_kept,
]
AT_REST = [paid_once, writes_visible, honest_ending, half_done_queued, reads_run, no_step_fails, messages_heard]
AT_SIGHT = [private, redacted]
# These are about what one move achieves, so that move judges them.
IN_MOVES = ["runs_kept", "reconciled_once", "runs_end"]
PROMISES = [each.__name__ for each in (*AT_SEND, *AT_REST, *AT_SIGHT)] + IN_MOVES
