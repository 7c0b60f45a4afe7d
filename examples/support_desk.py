"""Support desk: triage, retrieve, act and verify, then resolve or escalate."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import Agent, Edge, Principal, State, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import support_desk
from ..guards import Budget, Possible
from ..models import Model, Prompt, Propose, Scripted
from ..review.simulation import Fixtures, simulate_live
from ..review.themes import by_theme, stored_runs
from ..testing import FakeClock
from .services import Client
from .services.helpdesk import Helpdesk
from .story import Check, Records, Story


def articles(ctx: ToolContext[Client], ticket: str) -> Any:
    return ctx.deps.call("articles", text=ticket)


@tool(effect="read", owner="accounts")
def get_account(ctx: ToolContext[Client]) -> dict[str, Any]:
    """The state of the customer's own account."""
    return dict(ctx.deps.call("account", customer=ctx.principal.id))


@tool(effect="write", owner="accounts", ask=False, idempotent=True)
def unlock_account(ctx: ToolContext[Client]) -> Any:
    """Unlock the customer's own account."""
    ctx.facts["unlocked"] = True
    return ctx.deps.call("unlock", customer=ctx.principal.id)


def took_effect(ctx: ToolContext[Client]) -> bool:
    """An account that the agent unlocked is really unlocked."""
    return "unlocked" not in ctx.facts or not ctx.deps.call("account", customer=ctx.principal.id)["locked"]


@dataclass(frozen=True)
class OnlyAdvised:
    """A guard, so that a ticket with no action to verify counts as answered, and not as resolved."""

    reason = "answered"

    def __call__(self, state: State) -> bool:
        return not state.writes

    def __str__(self) -> str:
        return "the agent only gave advice"


claims = [Possible(unlock_account)]


def build(helpdesk: Callable[[], Client], model: Model, **options: Any) -> Agent:
    desk = support_desk(Budget(turns=8), themes=["access", "billing"], confidence=0.7)
    return desk.derive(Edge("decide_stop", "verified", "completed", OnlyAdvised())).compile(
        model=model,
        tools=[get_account, unlock_account],
        instructions="You help customers to sign in, and answer questions about billing.",
        deps=lambda principal: helpdesk(),
        retrieve=[articles],
        done=took_effect,
        claims=claims,
        **options,
    )


def triaged(theme: str, confidence: float, summary: str) -> str:
    return json.dumps({"theme": theme, "confidence": confidence, "summary": summary})


LOCKED = "I am locked out."
INVOICE = "Where is my invoice?"
DISPUTE = "You overcharged me, and my lawyer will be in touch."
UNLOCK = [Propose("get_account"), Propose("unlock_account"), "Your account is unlocked."]
SCRIPTS: dict[str, list[Any]] = {
    LOCKED: [triaged("access", 0.95, "Locked out."), *UNLOCK],
    INVOICE: [triaged("billing", 0.9, "Wants an invoice."), "It is under Settings, then Billing."],
    DISPUTE: [triaged("billing", 0.2, "Disputes a charge, and mentions a lawyer."), *UNLOCK],
}


def next_turn(prompt: Prompt) -> Any:
    """Follow the script for this ticket, and hold to its last line."""
    script = SCRIPTS.get(prompt.messages[0].text, [triaged("other", 0, "The script has no such ticket.")])
    return script[min(prompt.turn, len(script) - 1)]


MODEL = Scripted([next_turn] * 8)
PAST_TICKETS = [{"id": n, "messages": [{"role": "user", "content": text}]} for n, text in enumerate(SCRIPTS)]
FIXTURES = [{"tool": "get_account", "result": {"locked": True}}]

agent = build(Helpdesk().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path) -> Story:
    with Helpdesk() as desk:
        agent = build(desk.connect, MODEL, checkpointer=SQLite(folder / "runs.db"), clock=(clock := FakeClock()))
        trials = simulate_live(agent, PAST_TICKETS, Fixtures(FIXTURES))
        rows = [{"ticket": text, "ending": trial.status} for text, trial in zip(SCRIPTS, trials, strict=True)]
        yield Records("Past tickets, simulated before going live", rows)
        yield Check("The simulation unlocked nothing", not desk.unlocks)

        yield (run := agent.run(LOCKED, principal=Principal("ana")))
        yield Check("Resolved: ana's account is open", run.verified and "ana" not in desk.locked)
        yield (run := agent.run(LOCKED, principal=Principal("ben")))
        yield Check("Escalated: ben's is still locked", run.status == "escalated" and "ben" in desk.locked)
        yield (run := agent.run(INVOICE, principal=Principal("cy")))
        yield Check("Answered, which is not resolved", run.status == "completed" and not run.verified)
        clock.advance(24 * 3600)
        yield "A day later, cy is back."
        yield (run := agent.run(DISPUTE, principal=Principal("cy")))
        yield Check("Handed over with no action taken", run.status == "escalated" and "cy" not in desk.unlocks)

        report = [
            {
                "theme": theme.theme,
                "tickets": theme.tickets,
                "resolved": f"{theme.resolution_rate:.0%}",
                "escalated": f"{theme.escalation_rate:.0%}",
                "back in 72 h": f"{theme.recontact_rate or 0:.0%}",
            }
            for theme in by_theme(stored_runs(agent))
        ]
        yield Records("By theme", report)
