"""Tools in words, and the chart of an agent that has no flow."""

from collections.abc import Collection, Iterable

from ...core.policy.tool import Tool
from ...core.state.definition import Definition, sub_agent_of
from ..table import first_sentence
from ..words import approvers, listed
from .chart import Card, Chart, Line, Link, prose

MAX_LISTED = 40  # tools on one card


def policy_lines(tool: Tool) -> list[Line]:
    """What a call must meet, and who is asked, in the order in which that is checked."""
    lines = [Line(f"Only for users with the {tool.scope} scope", "rule")] if tool.scope else []
    lines += [Line(f"Only if {each!s}", "rule") for each in tool.requires]
    lines += [] if tool.deny is None else [Line(f"Never if {tool.deny!s}", "rule")]
    for ask in tool.asks:
        when = "" if ask.when is None else f" if {ask.when!s}"
        lines.append(Line(f"Needs approval by {approvers(ask.scope, ask.people, ask.escalation)}{when}", "person"))
    if tool.effect == "write" and not tool.asks:
        lines.append(Line("Needs no approval", "rule"))
    return lines


def named(tool: Tool) -> str:
    return f"the sub-agent {tool.name}" if sub_agent_of(tool) else tool.name


def usable_lines(tools: Collection[Tool]) -> list[Line]:
    """The tools that the model may call. Those with no policy share a line."""
    policies = [(named(tool), policy_lines(tool)) for tool in tools]
    free, ruled = [name for name, each in policies if not each], [pair for pair in policies if pair[1]]
    lines = [Line(f"May use {listed(free, most=MAX_LISTED)}")] if free else []
    for name, each in ruled[:MAX_LISTED]:
        lines += [Line(f"May use {name}"), *each]
    if more := [name for name, _ in ruled[MAX_LISTED:]]:
        lines.append(Line(f"May use {listed(more)}, whose rules are not shown"))
    return lines


def chart_of_tools(agent: Definition) -> tuple[Chart, list[tuple[Card, Tool]]]:
    """The agent beside its tools, and the card of each tool that has one."""
    root, tools = _root(agent)
    free = {it.name for it in tools if not (policy_lines(it) or it.ends or sub_agent_of(it))}
    cards = [(_card(tool), tool) for tool in tools if tool.name not in free]
    shown = [card for card, _ in cards]
    if free:
        shown.insert(0, Card("shortcut", "", "reads freely", _names(it.name for it in tools if it.name in free)))
    links = [Link(root, card, "choice" if agent.has_model else "evidence") for card in shown]
    return Chart(agent.name, [root, *shown], links, reads_down=False), cards


def chart_of_one_card(agent: Definition) -> tuple[Chart, list[tuple[Card, Tool]]]:
    """The same on one card, which fits above or beside a flow."""
    root, tools = _root(agent)
    root.lines += usable_lines(tools)
    return Chart(agent.name, [root], []), [(root, tool) for tool in tools]


def _root(agent: Definition) -> tuple[Card, list[Tool]]:
    tools = [tool for tool in agent.tools.values() if not tool.built_in]
    lines = [*prose(agent.instructions), *([] if tools else [Line("It has no tools")])]
    return Card("talk", agent.name, "agent", lines), tools


def delegation(tool: Tool) -> str:
    return "hands the conversation to" if tool.ends else "gives a task to"


def _names(names: Iterable[str]) -> list[Line]:
    every = list(names)
    more = [Line(f"and {len(every) - MAX_LISTED:,} more")] if len(every) > MAX_LISTED else []
    return [*map(Line, every[:MAX_LISTED]), *more]


def _card(tool: Tool) -> Card:
    if sub_agent_of(tool):
        return Card("talk", tool.name, f"{delegation(tool)} a sub-agent", policy_lines(tool))
    lines = [*prose(first_sentence(tool.description)), *policy_lines(tool)]
    if tool.ends == "escalated":
        return Card("ending", tool.name, "hands over to staff", lines)
    heading = "makes a change" if tool.effect == "write" else "reads"
    return Card("decision" if tool.asks else "do", tool.name, heading, lines)
