"""The six questions that a reviewer asks of any agent, answered in sentences."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ...core.budget import LIMITS
from ...core.graph.statuses import STATUSES
from ...core.principal import STAFF
from ...nodes.decide_stop import MAX_PROOFS
from ..findings import checks_outcome
from ..policy import Policy, ToolPolicy
from ..words import approver, asking, count, duration, figure, listed, spent
from ..worst_case import WorstCase


@dataclass(frozen=True)
class Answer:
    question: str
    gist: str
    details: list[str]


def answers(policy: Policy, worst: WorstCase) -> list[Answer]:
    questions = {
        "What goes into the model's context, and what is kept out?": _context(policy),
        "What can the model propose, and what may the runtime execute?": _authority(policy),
        "What evidence, outside the model's text, shows success?": _evidence(policy),
        "What waits for a person?": _waiting(policy),
        "What stops repetition, overspending and a hung dependency?": _stopping(policy, worst),
        "After a crash that follows a side effect, how is the truth found before a retry?": _recovery(policy),
    }
    return [Answer(question, next(sentences), list(sentences)) for question, sentences in questions.items()]


def after_a_crash(tool: ToolPolicy) -> str:
    if tool.agent:
        return "The sub-agent goes on from its own journal."
    if tool.effect == "read":
        return "It is run again."
    if tool.status and tool.idempotent:
        return "The service is asked for a receipt. With none, it is sent again under the same key."
    if tool.idempotent:
        return "It is sent again under the same key, which the service is declared to act on only once."
    if tool.status and tool.settles_within is not None:
        wait = duration(tool.settles_within)
        return f"The service is asked for a receipt, and again after {wait}. Only then is it sent again."
    if tool.status:
        return f"The service is asked for a receipt. With none, {approver(STAFF)} must find out."
    return f"It is not sent again. The run stops until {approver(STAFF)} has found out."


def as_a_repeat(tool: ToolPolicy) -> str:
    """Which call counts as the same write again."""
    if tool.key:
        return f"it has the same {listed(tool.key)} as an earlier one, in any of the tenant's runs"
    return "it is identical to an earlier one in the run"


def _own_tools(policy: Policy, effect: str | None = None) -> dict[str, ToolPolicy]:
    tools = policy.tools.items()
    return {name: tool for name, tool in tools if not (tool.built_in or tool.agent) and effect in (None, tool.effect)}


def _grouped(tools: dict[str, ToolPolicy], describe: Callable[[ToolPolicy], str]) -> Iterable[tuple[str, str]]:
    """Each distinct description, with the tools that it fits. Those with none are left out."""
    groups = defaultdict(list)
    for name, tool in tools.items():
        groups[describe(tool)].append(name)
    return [(text, listed(names, "or")) for text, names in groups.items() if text]


def _quoted(policy: Policy, keyword: str) -> str:
    summary = policy.callbacks[keyword].summary
    return f" Its author describes it so: “{summary}”" if summary else ""


def _has(policy: Policy, shipped: str) -> bool:
    return any(part.shipped == shipped for part in policy.graph.nodes.values())


def _extensions(policy: Policy, hook: str) -> list[str]:
    return [name for name, extension in policy.extensions.items() if hook in extension.hooks]


def _context(policy: Policy) -> Iterator[str]:
    if policy.is_gateway:
        yield "The model belongs to another application. The gateway gives it only the answers to its calls."
        return
    if not policy.has_model:
        yield "The agent has no model, so it has no context."
        return
    yield "The application's rules, the user's words and tools' results go in, kept apart, in that order of authority."
    own = "the agent's instructions" if policy.instructions else "no instructions of this agent's own"
    yield f"The rules are interlock's standing ones, {own}, and any context that the application adds to a run."
    if policy.flow:
        yield "Each stage adds its own instructions, and the model is told what each step of the flow did."
    for name in _extensions(policy, "instructions"):
        yield f"The extension {name} adds instructions as the run goes on."
    sources = ["facts remembered about this same user"] * policy.memory
    sources += ["passages that the application retrieves"] * ("retrieve" in policy.callbacks)
    if sources:
        size = figure(policy.settings["recall_tokens"])
        yield f"Up to {size} tokens of {listed(sources)} go in with each message, as data with no authority."
    else:
        yield "Nothing is remembered from other runs, or retrieved from elsewhere."
    yield (
        f"A result longer than {figure(policy.settings['result_tokens'])} tokens is cut, and the model can read on. "
        "In a long run old results are dropped from the context; the journal keeps them."
    )
    if "redact" in policy.callbacks:
        yield "Each result is redacted before the model sees it." + _quoted(policy, "redact")
    else:
        yield "Results are not redacted: the model's provider receives whatever a tool returns."
    yield (
        "Kept out: the tools outside the user's scopes, the application's connections and credentials, "
        "and the text of unexpected errors."
    )


def _authority(policy: Policy) -> Iterator[str]:
    reads, writes = _own_tools(policy, "read"), _own_tools(policy, "write")
    agents = {name: tool for name, tool in policy.tools.items() if tool.agent}
    kinds = [count(len(reads), "read"), count(len(writes), "write"), *[count(len(agents), "sub-agent")] * bool(agents)]
    if policy.flow:
        yield f"The flow has {listed(kinds)}. Each can be called only in its own stages, and only an edge leads there."
        flow = policy.flow
        steps = [name for name, at in flow.stages_of.items() if at and all(flow.stages[it].kind == "Do" for it in at)]
        if steps:
            yield f"The model cannot propose {listed(steps, 'or')}: only the flow does."
    elif policy.has_model or policy.is_gateway:
        yield f"The model can propose {listed(kinds)}. It can run nothing itself."
    else:
        yield f"The application's own steps can propose {listed(kinds)}."
    if policy.provider_tools:
        yield (
            f"Its provider can run {listed(policy.provider_tools)} for it, outside this policy: no scope, rule or "
            "approval applies there. Each use is journaled afterwards, and what it read counts as a stranger's text."
        )
    added = {tool for extension in policy.extensions.values() for tool in extension.tools}
    if built_in := [name for name, tool in policy.tools.items() if tool.built_in and name not in added]:
        yield f"It also has {listed(built_in)}, which are interlock's own and reach no outside service."
    for name, extension in policy.extensions.items():
        if extension.tools:
            yield f"The extension {name} adds {listed(extension.tools)}, for which no approval is asked."
        if "offers" in extension.hooks:
            yield f"The extension {name} can hide a tool, and a call to a hidden tool is denied."
        if "speaker" in extension.hooks:
            yield f"The extension {name} can give the conversation to a sub-agent."
    yield "A call runs only once its arguments are valid, the policy allows it, and anyone who must approve it has."
    if writes:
        yield f"The writes are {listed(writes)}."
    scoped = list(_grouped(policy.tools, lambda tool: tool.scope or ""))
    yield from (f"Only a user with the {scope} scope can use {names}." for scope, names in scoped)
    if not scoped:
        yield "No tool needs a scope, so every user is offered all of them."
    for sentence, names in _grouped(policy.tools, lambda tool: tool.deny.sentence if tool.deny else ""):
        yield f"A call to {names} is denied when {sentence}."
    if required := [name for name, tool in policy.tools.items() if tool.requires]:
        yield f"A call to {listed(required, 'or')} must meet every requirement that is listed under Tools."
    if any(each.kind == "term" or each.parts for tool in policy.tools.values() for each, _ in tool.rules):
        yield "A rule that cannot be decided, as when a value is missing or a look-up fails, denies the call."
    for name, tool in agents.items():
        scopes = "the user's scopes"
        if tool.child_scopes is not None:
            scopes = f"only {listed(tool.child_scopes)} of the user's scopes" if tool.child_scopes else "no scopes"
        does = "takes over the conversation" if tool.ends else "is given a task"
        yield f"The sub-agent {name} {does}, with {scopes} and a share of this budget. It has its own section below."
    if _has(policy, "schedule"):
        yield "The model can write a plan. Each step is judged on its own, with its real values, just before it runs."
    if policy.memory:
        yield "It can save a fact about the user for later conversations, without approval."


def _evidence(policy: Policy) -> Iterator[str]:
    if flow := policy.flow:
        on_word = listed(flow.completed_on_word, "or")
        yield "A run completes only at an ending of the flow. " + (
            f"The last edge to {on_word} can rest on the model's word alone."
            if on_word
            else "No exit of the model's leads straight to one."
        )
        if checks_outcome(policy):
            yield "A check by the application must pass there, or the run goes to staff." + _quoted(policy, "done")
    elif checks_outcome(policy):
        yield "A check by the application must pass before a run counts as completed." + _quoted(policy, "done")
        yield f"If it does not pass, the model is told. After {MAX_PROOFS} such answers the run stops as unproven."
    elif "done" in policy.callbacks:
        yield "The agent has a check of the outcome, but the graph has a way to complete a run without it."
    elif policy.is_gateway:
        yield "The other application decides when its work is done. The gateway sees only the calls."
    else:
        yield "Nothing checks the outcome. A completed run is marked answered, never verified."
    if not policy.flow and _has(policy, "decide_stop") and _own_tools(policy, "write"):
        yield "If the last write that the model proposed was denied or failed, its answer cannot complete the run."
    if _own_tools(policy, "write"):
        yield "The journal ties each write's receipt to the exact call, and to whoever approved it."
    if policy.output:
        yield "The final answer must fit a fixed form."
    if _has(policy, "critique"):
        yield "A critic scores each draft, and one that never meets the bar is not completed. A score is an opinion."


def _waiting(policy: Policy) -> Iterator[str]:
    writes = _own_tools(policy, "write")
    always = sum(tool.always_asks for tool in writes.values())
    never = sum(not tool.asks for tool in writes.values())
    if not writes:
        yield "The agent has no writes of its own to approve."
    elif always == len(writes):
        yield "Every write waits for a person's approval."
    else:
        shares = {"always": always, "sometimes": len(writes) - always - never, "never": never}
        parts = (f"{n} {how} wait{'s' * (n == 1)}" for how, n in shares.items() if n)
        yield f"Of {count(len(writes), 'write')}, {listed(parts)} for approval."
    for asks, names in _grouped(policy.tools, lambda tool: ", and ".join(map(asking, tool.asks))):
        yield f"A call to {names} {asks}."
    if lives := sorted({ask.expires for tool in policy.tools.values() for ask in tool.asks}):
        yield (
            f"An approval covers one exact call, once. A request lapses after {listed(map(duration, lives), 'or')}. "
            "Nobody can give a staff approval on their own run."
        )
    if any(ask.people > 1 for tool in policy.tools.values() for ask in tool.asks):
        yield "Where several people must approve, they must be different people, and one refusal denies the call."
    if any(ask.escalation for tool in policy.tools.values() for ask in tool.asks):
        yield "An approval that passes to another scope is answered by that scope instead, and its time starts again."
    if any(not tool.repeatable for tool in writes.values()):
        yield f"A write that repeats an earlier one waits for {approver(STAFF)}, unless it is declared repeatable."
    if any(tool.agent for tool in policy.tools.values()):
        yield "Whatever a sub-agent waits for, this run waits for too."
    if handing := [name for name, tool in policy.tools.items() if tool.ends == "escalated"]:
        yield f"The model can hand the run to a person with {listed(handing, 'or')}."
    for name, stage in policy.flow.stages.items() if policy.flow else ():
        if stage.by:
            yield f"In {name}, the run waits for a decision by {approver(stage.by)}."
    waiting = dict.fromkeys(row.source for row in policy.graph.rows if row.target == "waiting")
    if waiting and not (policy.flow or policy.is_gateway):
        yield f"The run can wait at {listed(waiting, 'or')} for a person's answer."
    yield f"A write whose outcome is unknown, an escalation and a spent budget wait for {approver(STAFF)}."
    if policy.has_model:
        yield "A question for the user waits for their answer."
    told_elsewhere = ("Spent", "Overdrawn", "Looping", "_StillWaits")
    guarded = (row for row in policy.graph.rows if row.guard and row.shipped not in told_elsewhere)
    for row in [] if policy.is_gateway else list(guarded)[:20]:
        yield f"If {row.guard}, the run {'stops as' if row.target in STATUSES else 'goes to'} {row.target}."


def _stopping(policy: Policy, worst: WorstCase) -> Iterator[str]:
    if rate := policy.settings.get("calls_an_hour"):
        yield f"Its allowance renews with time, at {figure(rate)} calls an hour, and whenever the user writes."
    spans = {"one message": worst.per_message, "the whole conversation": worst.whole_run}
    for span, bounds in list(spans.items())[policy.is_gateway :]:
        if caps := [spent(limit, bounds[limit]) for limit in LIMITS if bounds[limit] < math.inf]:
            yield f"For {span} it can use at most {listed(caps)}."
        else:
            yield f"No budget is enforced on {span}."
    if policy.flow and not policy.is_gateway:
        yield "An event or a timer counts as a new message, and time spent waiting uses no budget."
    if looping := [row for row in policy.graph.rows if row.shipped == "Looping"]:
        then = (
            "that call is refused" if policy.is_gateway else "and the model goes on after a warning, the run is stopped"
        )
        yield f"If {looping[0].guard}, {then}."
    else:
        yield "There is no loop detector."
    if not (policy.flow or policy.is_gateway):  # their reports do not show the steps that these name
        yield from policy.graph.guard_notes
    if policy.has_model and any(not tool.repeatable for tool in _own_tools(policy, "write").values()):
        yield "If the model proposes the write that it has just made, it gets the first receipt and nothing is sent."
    timeouts = list(_grouped(_own_tools(policy), _patience))
    for how, names in timeouts:
        yield f"A call to {names if len(timeouts) > 1 else 'any tool'} {how}."
    if not policy.has_model:
        return
    attempts, timeout = count(policy.settings["model_attempts"], "attempt"), duration(policy.settings["model_timeout"])
    yield f"The model gets {attempts} at a reply, of up to {timeout} each. Then the run stops until resumed."


def _patience(tool: ToolPolicy) -> str:
    return f"is given up after {duration(tool.timeout)}" if tool.timeout else "has no timeout"


def _recovery(policy: Policy) -> Iterator[str]:
    writes = _own_tools(policy, "write")
    if not writes:
        yield "The agent has no writes of its own. After a crash it goes on from its journal, and reads are run again."
        return
    yield "Each write is journaled before it is sent. One with no recorded outcome is settled before anything else."
    ways = list(_grouped(writes, after_a_crash))
    for how, names in ways:
        yield f"For {names if len(ways) > 1 or len(writes) == 1 else 'every write'}: {how[0].lower()}{how[1:]}"
    if any(tool.idempotent or tool.settles_within is not None for tool in writes.values()):
        yield "A write that is sent again is authorized again first. If the service keeps failing, a person takes over."
    yield "A timeout, or an error that does not say that nothing happened, is treated in the same way as a crash."
