"""The parts of a report, as text that is ready to print."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ...core.graph.statuses import PAUSES
from ...core.principal import STAFF
from ..amounts import UNBOUNDED, Amount, Reach
from ..conditions import Threshold, When
from ..findings import Finding
from ..policy import Policy, ToolPolicy
from ..table import first_sentence
from ..words import approver, asking, count, duration, figure, listed, spent, within
from ..worst_case import WorstCase
from .answers import after_a_crash, as_a_repeat
from .claims import Told
from .paths import way_of
from .stages import where
from .traffic import Tally

_LIMITS = {
    "turns": "Model turns",
    "calls": "Tool calls",
    "tokens": "Tokens",
    "usd": "Model spend",
    "seconds": "Working time",
}


@dataclass(frozen=True)
class Entry:
    """A tool in the registry."""

    name: str
    kind: str
    description: str
    facts: dict[str, str]
    way: str
    route: str  # in a sentence, how it comes to run
    routine: bool  # a read with no policy but its scope
    requires: list[str]  # one sentence for each rule
    look_ups: str


def headline(
    policy: Policy, worst: WorstCase, findings: list[Finding], claims: list[Told]
) -> Iterator[tuple[str, str, str]]:
    """A few figures, each with its label before it and its tone after."""
    if claims:
        proved = sum(each.verdict == "proved" for each in claims)
        yield "claims are proved", f"{proved} of {len(claims)}", "good" if proved == len(claims) else "bad"
    high = sum(each.severity == "high" for each in findings)
    yield f"high findings, of {len(findings)} in all", figure(high), "bad" if high else "good"
    alone = sum(write.alone.per_message > 0 for write in worst.writes)
    yield "writes can run with no person", f"{alone} of {len(worst.writes)}", ""
    if (money := worst.money) is not None:
        yield "is the most that a run can move with no person", figure(money), "bad" if money == UNBOUNDED else ""
    if rate := policy.settings.get("calls_an_hour"):
        yield "calls an hour are allowed", figure(rate), ""
    else:
        what, limit = ("model turns", "turns") if policy.has_model else ("tool calls", "calls")
        yield f"{what} a message, at most", figure(most := worst.per_message[limit]), "bad" if most == math.inf else ""


def basis(policy: Policy) -> str:
    """What the agent is made of, in a sentence."""
    model = f"on the model {listed(policy.models, 'or else')}" if policy.has_model else "with no model"
    if policy.is_gateway:
        flow = f", and follows the flow {policy.flow.name}" if policy.flow else ""
        return f"Is a gateway, which judges the calls of another application's model{flow}."
    if policy.flow:
        return f"Follows the flow {policy.flow.name}, {model}."
    return f"Runs the {policy.graph.name} graph {model}."


def registry(policy: Policy) -> list[Entry]:
    """Writes first, then sub-agents, then reads."""
    tools = sorted(policy.tools.items(), key=lambda pair: (pair[1].effect == "read", not pair[1].agent))
    return [_entry(name, tool, policy) for name, tool in tools if not tool.built_in]


def _entry(name: str, tool: ToolPolicy, policy: Policy) -> Entry:
    asks = ", and ".join(map(asking, tool.asks))
    way, guards_repeats = way_of(tool), tool.effect == "write" and not tool.repeatable
    repeat = (
        f"asks {approver(STAFF)} when {as_a_repeat(tool)}" if guards_repeats and (way != "asked" or tool.key) else ""
    )
    when = ", and ".join(filter(None, [asks, repeat]))
    retries = "None" if tool.attempts == 1 else f"Up to {figure(tool.attempts - 1)}"
    otherwise = "Unless it meets every requirement." if tool.requires else "No rule denies it."
    facts = {
        "Owner": tool.owner or "Not named",
        "Scope": tool.scope or "None needed",
        "Timeout": duration(tool.timeout) if tool.timeout else "None",
        "Retries": retries + (", if refused" if tool.effect == "write" and tool.attempts > 1 else ""),
        **({"Called": where(policy, name)} if policy.flow else {}),
        "Approval": f"{when[0].upper()}{when[1:]}." if when else "Never asks.",
        "Denied": f"When {tool.deny.sentence}." if tool.deny else otherwise,
        "After a crash": after_a_crash(tool),
    }
    route = f"It {when or 'runs without asking'}."
    if way == "either":
        route += " Otherwise it runs on its own." * bool(when)
    if tool.deny:
        route += f" It is denied when {tool.deny.sentence}."
    if tool.requires:
        route += f" It is denied unless it meets its {count(len(tool.requires), 'requirement')}."
    kind = "sub-agent" if tool.agent else tool.effect
    routine, requires = kind == "read" and not tool.rules, [each.sentence for each in tool.requires]
    return Entry(name, kind, first_sentence(tool.description), facts, way, route, routine, requires, _look_ups(tool))


def _look_ups(tool: ToolPolicy) -> str:
    if not tool.look_ups:
        return ""
    reads = (name if each.offered else f"{name} (not offered to the model)" for name, each in tool.look_ups.items())
    return (
        f"{listed(reads, most=len(tool.look_ups))}. Another run can change an answer before the call is sent: "
        "only totals are safe against such a race."
    )


def spending(worst: WorstCase) -> list[tuple[str, str, str]]:
    """For each limit: its name, and the most for one message and for the whole conversation."""

    def shown(limit: str, value: float) -> str:
        if value == math.inf:
            return "unbounded"
        return spent(limit, value) if limit in ("usd", "seconds") else figure(value)

    return [
        (name, shown(limit, worst.per_message[limit]), shown(limit, worst.whole_run[limit]))
        for limit, name in _LIMITS.items()
    ]


def movements(policy: Policy, worst: WorstCase) -> list[tuple[list[str], tuple[str, ...]]]:
    """The most that each write can do, and then all of them together. Only writes that move no amount share a row."""
    rows = defaultdict(list)
    for write in worst.writes:
        said = partial(_reach, policy, write.tool)
        sentences = [f"{each[0].upper()}{each[1:]}." for each in said(write.alone)]
        if write.confirmed != write.alone:
            sentences.append(f"On the requester's confirmation alone: {'; '.join(said(write.confirmed))}.")
        if write.decided != write.alone:
            sentences.append(f"Once staff let the flow go on, with no approval: {'; '.join(said(write.decided))}.")
        rows[tuple(sentences), write.path if write.tool.amounts else ()].append(within(write.path))
    together = [
        ([f"In all: {listed(map(within, joint.paths))}"], (f"{_amount(joint.amount, 'Their')}.",))
        for joint in worst.sums
    ]
    return [*((names, sentences) for (sentences, _), names in rows.items()), *together]


def _reach(policy: Policy, tool: ToolPolicy, reach: Reach) -> Iterator[str]:
    if not reach.per_message:
        yield f"nothing, since {'it cannot run' if tool.asks else 'no run can call it'} without a person"
        return
    yield from (_amount(each) for each in reach.amounts)
    if tool.ends == "escalated":
        yield f"it {'' if reach.amounts else 'takes no amount, and '}hands the run to staff"
        return
    if not reach.amounts:
        yield "it takes no amount"
    spans = {reach.per_message: "for one message", reach.whole_run: "in the whole run"}
    limits = [f"{count(calls, 'call')} {span}" for calls, span in spans.items() if calls < math.inf]
    if limits:
        yield f"it goes through in at most {listed(limits)}"
    else:
        yield f"{'only the hourly allowance' if policy.is_gateway else 'nothing'} limits the number of its calls"


def _amount(most: Amount, whose: str = "its") -> str:
    if most.per_call == UNBOUNDED:
        return f"{whose} {most.measure} is {f'limited only through {most.through}' if most.through else 'unbounded'}"
    spans = {most.per_call: "in one call", most.per_message: "for one message", most.whole_run: "in the whole run"}
    parts = [f"{figure(total)} {span}" for total, span in spans.items() if total < UNBOUNDED]
    parts += map(_across_runs, most.per_principal)
    rest = ", but unbounded in the whole run" if most.whole_run == UNBOUNDED and not most.per_principal else ""
    return f"{whose} {most.measure} is at most {listed(parts)}{rest}"


def caveats(policy: Policy, worst: WorstCase) -> Iterator[str]:
    members = [member for _, member in policy.family()]
    if worst.writes:
        yield "The figures for writes are proved, and are upper bounds. “Unbounded” means that no bound was proved."
    if any(write.alone.amounts for write in worst.writes):
        yield "A new conversation is a new run, and starts a run's totals again. Only amounts above zero are counted."
        yield "An amount is an argument that is a number, or text with a name such as price. No other text is counted."
    if worst.sums:
        yield "A sum over several writes takes their amounts to be in one unit."
    if members[1:]:
        yield "Sub-agents are included."
    if any(each.kind == "rule" for write in worst.writes for each in _conditions(write.tool)):
        yield "A rule that is written as code is assumed to let through all that it could."
    if any(member.has_model for member in members):
        yield "Tokens and dollars are checked on an estimate before each request. Failed ones do not count."
    if worst.extra_turn:
        yield "This graph can reach the model once without checking the budget, so one request can go past it."
    if any(not part.shipped for member in members for part in member.graph.nodes.values()):
        yield "What the application's own steps do or propose by themselves is not counted."
    if any(member.extensions for member in members):
        yield "An extension is assumed never to hide a tool. What its own tools do is not counted."


def _across_runs(limit: Threshold) -> str:
    whose = "the whole tenant" if limit.per == "tenant" else "one user"
    return f"{figure(limit.limit)} for {whose} in {f'any {duration(limit.window)}' if limit.window else 'all'}"


def opaque(policy: Policy) -> list[str]:
    """What has to be taken on trust, since it is code that no check can read."""
    tools = {name: tool for name, tool in policy.tools.items() if not (tool.built_in or tool.agent)}
    gates = [each for tool in policy.tools.values() for each in _conditions(tool)]
    gates += [each for guard in policy.flow.guards for each in guard.leaves] if policy.flow else []
    look_ups = [name for each in (*policy.tools.values(), policy.flow) if each for name in each.look_ups]
    events = [it.event for it in policy.flow.stages.values() if it.event and not it.by] if policy.flow else []
    shipped = {part.shipped for part in policy.graph.nodes.values()}

    def having(template: str, names: list[str], word: str = "and") -> list[str]:
        return [template.format(listed(dict.fromkeys(names), word))] if names else []

    def quoted(sentences: list[str]) -> list[str]:
        return [f"“{each}”" for each in sentences]

    callbacks = {
        "done": "That the check of the outcome looks at the right thing.",
        "redact": "That the redaction removes all that it should.",
        "retrieve": "That retrieval returns only what this user may see.",
        "deps": "That tools and rules are given the right data for this user.",
    }
    return [
        *["That each tool does what its description says, and that those marked as reads change nothing."]
        * bool(tools),
        *having("That the remote server behind {} behaves as it says.", [n for n, t in tools.items() if t.remote]),
        *having("That these rules mean what they say: {}.", quoted([w.sentence for w in gates if w.kind == "rule"])),
        *having(
            "That these amounts are worked out correctly: {}.", [w.above.measure for w in gates if w.above and w.code]
        ),
        *having(
            "That the service behind {} acts only once for each key.", [n for n, t in tools.items() if t.idempotent]
        ),
        *having("That these look-ups tell the truth: {}.", look_ups),
        *having("That the application sends {} only when that has happened.", events),
        *having("That the status check of {} tells the truth.", [n for n, t in tools.items() if t.status]),
        *having("That the preview of {} shows what would happen.", [n for n, t in tools.items() if t.preview]),
        *(sentence for keyword, sentence in callbacks.items() if keyword in policy.callbacks),
        *having(
            "Whatever these steps do, which can include acting without approval: {}.",
            [name for name, part in policy.graph.nodes.items() if not part.shipped],
        ),
        *having(
            "That these guards mean what they say: {}.",
            quoted([row.guard for row in policy.graph.rows if row.code and not row.shipped]),
        ),
        *having("Whatever these extensions and their tools do: {}.", list(policy.extensions)),
        *["The critic's scores."] * ("critique" in shipped),
        *["The confidence that triage gives a ticket."] * ("triage" in shipped),
        "That the application names each user, and their scopes, correctly.",
    ]


def _conditions(tool: ToolPolicy) -> Iterator[When]:
    for joined, _ in tool.rules:
        yield from joined.leaves


def endings(tally: Tally) -> list[tuple[str, str, str, int, float]]:
    """Each status and reason, with its kind, its count and its share, the commonest first."""
    total = tally.endings.total()
    kinds = {"completed": "success", "running": "step", **dict.fromkeys(PAUSES, "pause")}
    return [
        (status, reason.replace("_", " "), kinds.get(status, "ending"), n, n / total)
        for (status, reason), n in tally.endings.most_common()
    ]


def edge_counts(policy: Policy, tally: Tally) -> list[tuple[str, str, str, int]]:
    """Every edge, in the table's order, and then those that only earlier versions of the graph had."""
    routes = dict.fromkeys(row.route for row in (*policy.graph.rows, *policy.graph.ways_back))
    return [(*route, tally.edges[route]) for route in routes | dict.fromkeys(tally.edges)]
