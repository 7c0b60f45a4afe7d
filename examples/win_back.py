"""Win-back campaign: an approval covers what the approver saw, not merely the id in the call."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from .. import Agent, Principal, ToolContext, tool
from ..checkpointers import SQLite
from ..graphs import agent_loop
from ..guards import Approved, Arg, Ask, Budget, Lookup, Possible, User, Whenever
from ..models import Model, Propose, Scripted
from .services import Client
from .services.marketing import Marketing
from .story import Check, Records, Story, approve_first


@tool(effect="read", owner="marketing")
def get_campaign(ctx: ToolContext[Client], campaign_id: str) -> dict[str, Any]:
    """A campaign as the platform stores it."""
    return dict(ctx.deps.call("campaign", campaign_id=campaign_id))


@tool(effect="read", owner="marketing")
def get_metrics(ctx: ToolContext[Client]) -> dict[str, Any]:
    """How many customers have lapsed, and which campaign is drafted for them."""
    metrics = dict(ctx.deps.call("metrics"))
    ctx.facts["campaign"] = metrics["draft_campaign"]
    return metrics


@tool(effect="write", owner="marketing", scope="campaigns:send", ask=False, idempotent=True, repeatable=True)
def set_discount(ctx: ToolContext[Client], campaign_id: str, percent: Annotated[int, Field(ge=0, le=100)]) -> Any:
    """Change a draft's discount. This sends nothing."""
    return ctx.deps.call("set_discount", campaign_id=campaign_id, percent=percent)


@tool(effect="read", owner="marketing")
def get_authority(ctx: ToolContext[Client], manager: str) -> int:
    """The largest audience that a manager may write to."""
    return int(ctx.deps.call("authority", manager=manager))


# Only the rules use these two reads. The agent does not offer them to the model.
campaign = Lookup(get_campaign, campaign_id=Arg("campaign_id")).named("the campaign")
may_be_sent = [
    (campaign["without_consent"] == 0).named("everyone in the audience has consented"),
    (campaign["discount"] <= 30).named("the discount is within the price policy's 30%"),
    (campaign["audience"] <= Lookup(get_authority, manager=User()["id"])).named(
        "this manager may write to so large an audience"
    ),
    (~campaign["sent"]).named("the campaign has not already been sent"),
]


def preview(ctx: ToolContext[Client], campaign_id: str) -> dict[str, Any]:
    """What the approver sees. If it differs when the call is about to run, they are asked again."""
    stored = get_campaign(ctx, campaign_id)
    return {name: stored[name] for name in ("audience", "sender", "discount", "text")}


def find_schedule(ctx: ToolContext[Client], campaign_id: str) -> Any:
    return ctx.deps.call("status", key=ctx.idempotency_key)


@tool(
    effect="write",
    owner="marketing",
    scope="campaigns:send",
    timeout=2,
    key="campaign_id",
    require=may_be_sent,
    ask=Ask(by="campaigns:approve"),
    preview=preview,
    status=find_schedule,
)
def send_campaign(ctx: ToolContext[Client], campaign_id: str) -> Any:
    """Schedule a campaign for its whole audience."""
    return ctx.deps.call("schedule", key=ctx.idempotency_key, campaign_id=campaign_id)


def scheduled(ctx: ToolContext[Client]) -> bool:
    """The platform shows the drafted campaign as sent."""
    return "campaign" in ctx.facts and bool(get_campaign(ctx, ctx.facts["campaign"])["sent"])


claims = [
    *(Whenever(send_campaign, each) for each in may_be_sent),
    Whenever(send_campaign, Approved("campaigns:approve")),
    Possible(send_campaign),
]


def build(marketing: Callable[[], Client], model: Model, **options: Any) -> Agent:
    return agent_loop(Budget(turns=8)).compile(
        name="win_back",
        model=model,
        tools=[get_metrics, set_discount, send_campaign],
        instructions="You run email campaigns. Read the metrics before you send one.",
        deps=lambda principal: marketing(),
        done=scheduled,
        claims=claims,
        **options,
    )


SEND = Propose("send_campaign", campaign_id="winback")
MODEL = Scripted([Propose("get_metrics"), SEND, "The win-back campaign is scheduled for 48,000 customers."])
REQUEST = "Offer our lapsed customers 15% off."
NOOR = Principal("noor", scopes={"campaigns:send"})
KIM = Principal("kim", scopes={"campaigns:approve"})

agent = build(Marketing().connect, MODEL, checkpointer=SQLite("interlock-examples.db"))


def story(folder: Path) -> Story:
    with Marketing() as marketing:
        agent = build(marketing.connect, MODEL, checkpointer=SQLite(folder / "runs.db"))
        yield (run := agent.run(REQUEST, principal=NOOR))

        yield "Someone edits the stored campaign to 25%. Its id is the same. kim approves the 15% on the screen."
        marketing.stored["discount"] = 25
        yield (run := approve_first(agent, run, by=KIM))
        yield Check("Nothing was sent, and kim is asked again", bool(run.approvals) and not marketing.scheduled)

        yield "kim approves the 25%. The platform schedules it, then hangs."
        marketing.lose_next_reply("schedule", meanwhile=(over := threading.Event()).wait)
        run = approve_first(agent, run, by=KIM)
        over.set()
        yield run
        yield Records("Scheduled on the platform", marketing.scheduled)
        yield Check("The timeout led to a status check", marketing.requests["status"] > 0)
        yield Check("The campaign goes out once", run.verified and len(marketing.scheduled) == 1)
