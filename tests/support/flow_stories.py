"""The example flows, each taken down its happy and its undoing paths, in steps that any host can be given."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta

from interlock import Principal
from interlock.commands import Approve, Deny, Reply, Signal, Start
from interlock.examples import cancellation, insurance_claim, shopper
from interlock.examples.services import Refusal
from interlock.examples.services.billing import Billing
from interlock.examples.services.insurer import Insurer
from interlock.examples.services.shop import Shop
from interlock.flows import path_of
from interlock.models import Propose, Scripted

MANAGER = Principal("max", scopes={"manager"})


@dataclass(frozen=True)
class Story:
    """Each of `steps` is a time that passes, or a function that makes a command from the run as it then stands."""

    example: object
    services: Callable
    user: Principal
    script: list
    steps: list
    path: str  # the stages that the run goes through
    effects: list  # what the services end up with

    def build(self, connect, **options):
        return self.example.build(connect, Scripted(self.script), **options)

    def start(self, run_id):
        """Each run has a tenant of its own, so that runs which share a store share no total and no key."""
        return Start(run_id=run_id, text=self.example.REQUEST, by=replace(self.user, tenant=run_id))

    def faults(self, run, services):
        """What is wrong with a run that has been through every step."""
        path, done = " ".join(each.stage for each in path_of(run.events)), effects_of(services)
        found = [f"it went {path}"] if path != self.path else []
        found += [f"the services show {done}"] if done != self.effects else []
        return found + ([f"it is {run.status}"] if run.status in ("running", "failed") or run.unsettled else [])


def effects_of(services):
    if isinstance(services, Billing):
        return [each["plan"] for each in services.changes.values()] + [f"paid {it['amount']}" for it in services.ledger]
    if isinstance(services, Insurer):
        paid = [f"paid {each['amount']}" for each in services.ledger]
        return ["filed"] * len(services.claims) + ["reminded"] * len(services.reminders) + paid
    store, warehouse = services.store, services.warehouse
    held = [each["id"] for each in store.holds.values()]
    return [
        *(f"held {cart}" for cart in held),
        *(f"gave up {cart}" for cart in held if cart not in store.carts and cart not in store.orders),
        *(f"reserved {each['cart']}" for each in warehouse.reservations),
        *(f"freed {cart}" for cart in warehouse.released),
        *(f"charged {each['amount']}" for each in services.cards.charges.values()),
        *["mailed"] * len(services.mail.sent),
    ]


def says(text):
    return lambda run: Reply(run_id=run.id, text=text, by=run.principal, message_id=text)


def sends(event, payload, by=None):
    return lambda run: Signal(run_id=run.id, event=event, payload=payload, by=by and replace(by, tenant=run.id))


def answers(kind, by):
    return lambda run: kind(run_id=run.id, wait_id=run.approvals[0].id, by=replace(by, tenant=run.id))


def refusing(kind, endpoint, part=lambda services: services):
    def refuse(**request):
        raise Refusal(409, "It is refused.")

    def services():
        setattr(part(made := kind()), endpoint, refuse)
        return made

    return services


def leaving(user, code, steps, path, effects, then=(), services=Billing):
    script = ["What is your code?", Propose("check_code", code=code), "A free month?", Propose("leaves"), *then]
    steps = [says(f"It is {code}."), says("No."), *steps]
    return Story(cancellation, services, Principal(user), script, steps, f"identify retain cool_off {path}", effects)


def shopping(step, path, effects, services=Shop):
    path = f"choose reserve release_cart choose reserve charge {path}"
    effects = ["held cart_1", "held cart_2", "gave up cart_1", *effects]
    script = [*shopper.SCRIPT, "Nothing was charged."]
    return Story(shopper, services, shopper.MIA, script, [says(shopper.ANSWER), step], path, effects)


def claiming(steps, path, effects, services=Insurer):
    script = [Propose("loss", policy="HOME-77", what_happened="A pipe burst.", amount="9000.00")]
    path, effects = f"report file documents {path}", ["filed", *effects]
    return Story(insurance_claim, services, insurance_claim.IDA, script, steps, path, effects)


def decides(amount):
    return sends("assess", {"amount": amount, "reason": "See the policy."}, insurance_claim.LEE)


COOL_OFF, WEEK = timedelta(days=3, seconds=1), timedelta(weeks=1, seconds=1)
SETTLES, DOCUMENTS = sends("payment.settled", {"id": "po_1"}), sends("documents.received", insurance_claim.DOCUMENTS)
PAID_BACK, REINSTATED = "cancel pay_back settle ended", "cancel pay_back reinstate escalated"
RELEASED = "release_stock release_cart choose", ["gave up cart_2", "reserved cart_2", "freed cart_2"]

STORIES = {
    "paid back": leaving(
        "ana", "4711", [says("When?"), COOL_OFF, SETTLES], PAID_BACK, ["cancelled", "paid 12.50"], ["In three days."]
    ),
    "settled early": leaving(
        "ben", "0815", [COOL_OFF, SETTLES, answers(Approve, MANAGER)], PAID_BACK, ["cancelled", "paid 240.00"]
    ),
    "never settled": leaving(
        "ana", "4711", [COOL_OFF, WEEK], "cancel pay_back settle escalated", ["cancelled", "paid 12.50"]
    ),
    "stays": leaving("ana", "4711", [says("Do not cancel."), COOL_OFF], "retained", [], [Propose("stays")]),
    "payment refused": leaving(
        "ana", "4711", [COOL_OFF], REINSTATED, ["cancelled", "active"], services=refusing(Billing, "pay")
    ),
    "payment denied": leaving("ben", "0815", [COOL_OFF, answers(Deny, MANAGER)], REINSTATED, ["cancelled", "active"]),
    "bought": shopping(
        answers(Approve, shopper.MIA), "confirm bought", ["reserved cart_2", "charged 149.00", "mailed"]
    ),
    "card refused": shopping(
        answers(Approve, shopper.MIA), *RELEASED, refusing(Shop, "charge", lambda shop: shop.cards)
    ),
    "purchase declined": shopping(answers(Deny, shopper.MIA), *RELEASED),
    "claim paid": claiming(
        [WEEK, DOCUMENTS, decides("8000.00"), answers(Approve, MANAGER)],
        "remind documents assess pay paid",
        ["reminded", "paid 8000.00"],
    ),
    "claim lapsed": claiming([WEEK] * 5, "remind documents " * 3 + "remind last_days lapsed", ["reminded"] * 4),
    "claim rejected": claiming([DOCUMENTS, decides("0")], "assess rejected", []),
    "payout refused": claiming([DOCUMENTS, decides("900.00")], "assess pay escalated", [], refusing(Insurer, "pay")),
}


def play(story, run_id, give, wait):
    """Take a run through a story. `give(command)` and `wait(time)` each give the run as it then stands."""
    run = give(story.start(run_id))
    for step in story.steps:
        run = wait(step) if isinstance(step, timedelta) else give(step(run))
    return run
