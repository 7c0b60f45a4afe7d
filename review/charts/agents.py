"""The chart of a flow or an agent, with those of its sub-agents."""

from ...core.policy.tool import Tool
from ...core.state.definition import Definition, sub_agent_of
from ...flows import Flow
from .chart import Card, Chart, Line, Link
from .marks import Marks, merged
from .outline import FlowOutline, outline_of
from .stages import chart_of_stages
from .tools import chart_of_one_card, chart_of_tools, delegation


def chart_of(subject: Flow | FlowOutline | Definition, marks: Marks | None = None) -> Chart:
    """A flow's stages, or the tools of an agent that has none."""
    if isinstance(subject, FlowOutline):
        return chart_of_stages(subject, marks or Marks())[0]
    return _with_sub_agents(subject, marks or Marks(), isinstance(subject, Flow) or bool(subject.procedures), {})


def changed_flow(old: Flow | FlowOutline, new: Flow | FlowOutline) -> Chart:
    """Both versions in one chart, with what was added and removed marked, and the rest faded."""
    return chart_of(*merged(*(outline_of(it) if isinstance(it, Flow) else it for it in (old, new))))


def _with_sub_agents(
    subject: Flow | Definition, marks: Marks, has_flows: bool, drawn: dict[Definition, Chart]
) -> Chart:
    """Each sub-agent is drawn once, however many use it."""
    flow = subject if isinstance(subject, Flow) else subject.procedure and subject.procedure.flow
    users: list[tuple[Card, Tool]] = []
    if isinstance(flow, Flow):
        chart, cards = chart_of_stages(outline_of(flow), marks)
        users = [(card, tool) for name, card in cards.items() for tool in flow.tools_of[name].values()]
    else:
        assert isinstance(subject, Definition)
        chart, users = (chart_of_one_card if has_flows else chart_of_tools)(subject)
    for card, tool in users:
        if agent := sub_agent_of(tool):
            if agent not in drawn:
                drawn[agent] = _with_sub_agents(agent, Marks(), has_flows, drawn)
                chart.parts.append(drawn[agent])
            if not flow:  # in a flow, a link would be taken for an edge
                words = [Line(f"{delegation(tool)} {tool.name}")] if has_flows else []
                chart.links.append(Link(card, drawn[agent].cards[0], "choice", words))
    return chart
