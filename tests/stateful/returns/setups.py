"""The shop's people and limits, and the choices that stay fixed through one history."""

from dataclasses import dataclass, fields
from random import Random

from interlock import Principal

from ..setups import CUSTOMERS, DAY, HOUR

PRICE, DAILY, COUPONS = 200, 260, 30  # the most for one order, for one customer in a day, and in coupons for one run
ASKS_ABOVE, ASSESSED_ABOVE = 100, 80
ESCALATES, CHOOSING, SHIPPING, ASSESSING = 4 * HOUR, 2 * DAY, 3 * DAY, 2 * DAY
CODE, PARCEL = "4711", "parcel.arrived"
WRITES = ("coupon", "pickup", "cancel_pickup", "refund")
STAFF = {
    "lee": {"approve", "assess", "hold"},
    "fay": {"approve", "finance"},
    "fin": {"approve", "finance"},
    "dot": {"approve", "director"},
    "dan": {"approve", "director"},
}

# What a customer can talk to. Those with "flow" in their name follow the returns procedure.
FRONTS = ["loop", "plan", "sub-agent", "flow", "flow", "planning flow", "sub-agent flow", "hand-off flow"]
FRONTS += ["gateway", "gateway flow", "gateway sub-agent", "gateway sub-agent flow"]
BANK_FAULTS = ["lost reply", "lost request", "429", "refused", "killed before", "killed after", "queued"]
MISHAPS = ["dies", "dies", "loses the store", "loses its lock", "is overtaken", "is overtaken"]
PLAINEST = {"mishap_rate": 0, "fault_rate": 0, "deaf_rate": 0, "people": 1}
PLAINEST |= dict.fromkeys(["sealed", "warm", "keyed", "escalates"], False)


def employee(name, tenant):
    return Principal(name, scopes=STAFF[name], tenant=tenant)


def orders_of(customer):
    """The third is frozen. Two tenants use the same ids."""
    return [f"{customer.id[0].upper()}{number}" for number in (1, 2, 3)]


def owner_of(order_id, tenant):
    return next((each for each in CUSTOMERS if each.tenant == tenant and order_id in orders_of(each)), None)


def is_frozen(order_id):
    return order_id.endswith("3")


@dataclass(frozen=True)
class Setup:
    """Each history has only some of the features and faults, so that those it has meet each other often."""

    fronts: tuple[str, ...]
    declares: str  # what the writes say of an unknown outcome
    keyed: bool
    people: int
    escalates: bool
    sealed: bool
    warm: bool  # workers keep the state of every run between commands, as they do that of a long one
    faults: tuple[str, ...]
    fault_rate: float
    mishaps: tuple[str, ...]
    mishap_rate: float
    deaf_rate: float  # how often `on_wait` and `on_stop` raise

    @classmethod
    def draw(cls, chance: Random):
        return cls(
            fronts=tuple(chance.sample(FRONTS, chance.choice([1, 2, 2]))),
            declares=chance.choice(["nothing", "status", "settles_within", "idempotent"]),
            keyed=chance.random() < 0.25,
            people=chance.choice([1, 2]),
            escalates=chance.random() < 0.5,
            sealed=chance.random() < 0.15,
            warm=chance.random() < 0.8,
            faults=tuple(chance.sample(BANK_FAULTS, chance.choice([2, 3, 7]))),
            fault_rate=chance.choice([0, 0.15, 0.3]),
            mishaps=tuple(chance.sample(MISHAPS, chance.choice([1, 2, 6]))),
            mishap_rate=chance.choice([0, 0.2, 0.4]),
            deaf_rate=chance.choice([0, 0.4]),
        )

    def __str__(self):
        return ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
