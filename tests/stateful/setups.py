"""The people and the policies, and the choices that stay fixed through one history."""

from dataclasses import dataclass, fields, replace
from datetime import date
from decimal import Decimal
from random import Random

from interlock import Principal

HOUR, DAY = 3600, 24 * 3600
LIMIT, WINDOW, SETTLES, SKEW = 100, 6 * HOUR, 30, 90
REFUNDS = "refunds:write"
SECRET = "4111-secret-card"


@dataclass(frozen=True)
class Customer:
    id: str
    tenant: str

    @property
    def marker(self):
        """A string that is planted in every text of this customer's."""
        return f"{self.id}-of-{self.tenant}"


# Two tenants have a customer with the same id.
CUSTOMERS = [Customer("anouk", "north"), Customer("boris", "north"), Customer("anouk", "south")]
STAFF = {
    "lee": {"approve"},
    "fay": {"finance"},
    "gus": {"legal"},
    "max": {"approve", "finance", "legal"},
    "zoe": {"approve", "finance", "legal"},
}


def employee(name, tenant):
    return Principal(name, scopes=STAFF[name], tenant=tenant)


@dataclass(frozen=True)
class Clause:
    """Asks `scope`, or the customer if that is None. With `per`, it applies only to a total above the limit."""

    scope: str | None
    per: str | None = None
    denies: bool = False
    terms: bool = False  # it is written with `require=`, beside a look-up that refuses the frozen order


POLICIES = {
    "never ask": (),
    "always ask": (Clause("approve"),),
    "finance and legal": (Clause("finance"), Clause("legal")),
    "finance above a run's total": (Clause("finance", "run"),),
    "finance above a customer's total": (Clause("finance", "principal"),),
    "confirm, and finance above a customer's total": (Clause(None), Clause("finance", "principal")),
    "deny above a run's total": (Clause(None, "run", denies=True),),
}
DRAWN, TERMS, FROZEN = [*POLICIES], "require a look-up and a tenant's total", "C3"
POLICIES[TERMS] = (Clause(None, "tenant", denies=True, terms=True),)
BANK_FAULTS = ["lost reply", "lost request", "429", "refused", "killed before", "killed after", "queued", "hangs"]
FACTS = [Decimal("0.00"), Decimal("0.00"), date(2027, 1, 2), (0, 1), {0: False}, frozenset()]
PLAINEST = {"crash_rate": 0, "fault_rate": 0, "precision": 28, "named": True, "delegates": ()}
PLAINEST |= dict.fromkeys(["langgraph", "skewed", "preview", "plans", "keyed"], False)


@dataclass(frozen=True)
class Setup:
    """Each history has only some of the features and faults, so that those it has meet each other often."""

    declares: str  # what the refund tool says of unknown writes
    policy: str
    sub_policy: str  # of the sub-agent's tool, which has the same name
    keyed: bool
    preview: bool
    plans: bool
    delegates: tuple[str, ...]
    named: bool
    langgraph: bool
    precision: int
    skewed: bool
    fact: object
    faults: tuple[str, ...]
    fault_rate: float
    crash_rate: float

    @classmethod
    def draw(cls, chance: Random):
        policy = chance.choice([*DRAWN, "confirm, and finance above a customer's total"])
        setup = cls(
            declares=chance.choice(
                ["nothing", "status", "settles_within", "settles_within", "idempotent", "idempotent"]
            ),
            policy=policy,
            sub_policy=chance.choice([policy, policy, "finance above a run's total", "always ask"]),
            keyed=chance.random() < 0.4,
            preview=chance.random() < 0.25,
            plans=chance.random() < 0.3,
            delegates=chance.choice([(), (), ("billing",), ("billing",), ("billing", "specialist")]),
            named=chance.random() < 0.75,
            langgraph=chance.random() < 0.12,
            precision=chance.choice([28, 2]),
            skewed=chance.random() < 0.7,
            fact=chance.choice(FACTS),
            faults=tuple(chance.sample(BANK_FAULTS, chance.choice([2, 3, 8]))),
            fault_rate=chance.choice([0, 0.2, 0.4, 0.6]),
            crash_rate=chance.choice([0, 0.1, 0.3]),
        )
        return setup.with_terms() if policy == "never ask" and chance.random() < 0.5 else setup

    def with_terms(self):
        return replace(self, policy=TERMS, sub_policy=TERMS if self.sub_policy == self.policy else self.sub_policy)

    def __str__(self):
        return ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
