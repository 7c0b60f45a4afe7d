"""The emergency stop, over all of an inbox's agents. A hold binds one store, and the agents may have several."""

from dataclasses import asdict
from operator import attrgetter
from typing import Any

from ...core import chores
from ...core.agent import Agent
from ...core.calls.holds import WriteHold
from ...core.errors import CommandRefused, DefinitionError, NotPermitted, log
from ...core.principal import HOLD, STAFF, Principal
from ...core.tasks.drivers import adrive
from .desk import Desks
from .posts import detached, read_body


def may_see(who: Principal) -> bool:
    return STAFF in who.scopes or HOLD in who.scopes


def writes_of(agent: Agent) -> list[str]:
    return [name for name, tool in agent.definition.nameable.items() if tool.effect == "write"]


def listed(desks: Desks, who: Principal, lifted: bool = False) -> list[dict[str, Any]]:
    """The holds that bear on this person's tenant, latest first. Each has the `agents` that it binds."""
    if not may_see(who):
        raise NotPermitted("Holds are shown only to staff.")
    bound: dict[WriteHold, list[str]] = {}
    for agent in desks.agents:
        for hold in agent.holds(who, lifted=lifted):
            bound.setdefault(hold, []).append(agent.name)
    return [{**asdict(hold), "agents": bound[hold]} for hold in sorted(bound, key=lambda it: it.at, reverse=True)]


async def place(desks: Desks, who: Principal, body: bytes) -> None:
    """Hold a write of every agent that has it. Agents that share a store get one hold, since a repeat does nothing."""
    given = _fields(body, "tool", "tenant", "reason")
    tool = given.get("tool")
    for agent in [each for each in desks.agents if tool in writes_of(each)] or desks.agents:
        await agent.ahold(tool, by=who, tenant=given.get("tenant"), reason=given.get("reason", ""))


async def lift(desks: Desks, who: Principal, body: bytes) -> None:
    """Lift a hold, and set the calls that it held going, in case no worker is watching."""
    hold_id = _fields(body, "id").get("id")
    if HOLD not in who.scopes:
        raise NotPermitted(f"To lift a hold takes the {HOLD} scope.")
    bound = [it for it in desks.agents if hold_id in map(attrgetter("id"), await it.aholds(who, lifted=True))]
    if not (hold_id and bound):
        raise CommandRefused("There is no such hold.")
    hold = await bound[0].alift(hold_id, who)
    if hold.lifted_by != who.id:
        raise CommandRefused(f"This hold was already lifted by {hold.lifted_by}.")
    for agent in bound:
        detached(_send_held_calls(agent))


async def _send_held_calls(agent: Agent) -> None:
    try:
        await adrive(chores.resume_lifted(agent.definition))
    except Exception as error:
        log.warning("The calls that were held are left for the next recover(): %r", error)


def _fields(body: bytes, *names: str) -> dict[str, str]:
    given = {name: value for name, value in read_body(body).items() if value is not None}
    if wrong := [name for name, value in given.items() if name not in names or not isinstance(value, str)]:
        raise DefinitionError(f"The field {wrong[0]!r:.60} is not taken. These are, as text: {', '.join(names)}.")
    return given
