"""What changed between two policies, and whether that lets the agent do more."""

from dataclasses import dataclass
from functools import partial

from ...core.budget import LIMITS, amount
from ..policy import Policy
from ..words import figure, listed, within
from .claims import claim_changes
from .examples import Example, examples
from .flows import flow_changes
from .graphs import changed_edges, graph_changes, with_hand_off
from .tools import described, tool_changes
from .verdicts import VERDICTS, Found, Verdict, callback, ceiling, code, setting

__all__ = ["Change", "Example", "changed_edges", "diff", "examples"]

# For each keyword of `compile`: what it is, and the verdicts on adding it and on removing it.
_CALLBACKS: dict[str, tuple[str, Verdict, Verdict]] = {
    "done": ("the check that the work is done", "tighter", "looser"),
    "redact": ("the redaction of results", "tighter", "looser"),
    "retrieve": ("retrieval into the model's context", "looser", "undecidable"),
    "deps": ("the source of the data that tools and rules read", "undecidable", "undecidable"),
    "on_wait": ("the notice that a run waits for a person", "tighter", "undecidable"),
    "on_stop": ("the notice that a run has stopped with no user waiting", "tighter", "undecidable"),
}
_SETTINGS = {
    "result_tokens": "the most tokens that the model sees of one result",
    "recall_tokens": "the most tokens of retrieved text",
    "model_timeout": "the model's timeout in seconds",
    "model_attempts": "the number of attempts at a model's reply",
    "calls_an_hour": "the number of calls an hour",
    "calls_at_once": "the number of calls in one allowance",
    "repeat_window": "the time in seconds for which an identical write takes the earlier receipt",
}


@dataclass(frozen=True)
class Change:
    """One difference between two policies, in a sentence, with whether it is looser, tighter or undecidable."""

    verdict: Verdict
    sentence: str


def diff(old: Policy, new: Policy) -> list[Change]:
    """Looser changes first. A change that cannot be shown to go one way is undecidable."""
    return sorted((Change(*found) for found in _agent(old, new)), key=lambda each: VERDICTS.index(each.verdict))


def _agent(old: Policy, new: Policy) -> Found:
    for name in new.tools | old.tools:
        if name not in old.tools:
            yield "looser", f"{name} is a new {described(new.tools[name])}"
        elif name not in new.tools:
            yield "tighter", f"{name} is no longer a tool"
        else:
            yield from tool_changes(name, old.tools[name], new.tools[name])
            if (was := old.tools[name].agent) and (now := new.tools[name].agent):
                yield from ((verdict, within([name, sentence])) for verdict, sentence in _agent(was, now))
    yield from claim_changes(old.claims, new.claims)
    for name in new.provider_tools | old.provider_tools:
        if name not in old.provider_tools:
            yield "looser", f"the model's provider can now run {name}, outside the policy"
        elif name not in new.provider_tools:
            yield "tighter", f"the model's provider no longer runs {name}"
        elif old.provider_tools[name] != new.provider_tools[name]:
            yield "undecidable", f"the settings of {name} changed, which the model's provider runs outside the policy"
    yield from _budget(old, new)
    yield from flow_changes(old, new)
    if bool(old.flow) == bool(new.flow):  # a flow brings steps of its own, which need no mention
        yield from graph_changes(with_hand_off(old.graph, new.graph, new.can_hand_off), new.graph)
    yield from _extensions(old, new)
    for keyword, (what, added, removed) in _CALLBACKS.items():
        yield from callback(what, old.callbacks.get(keyword), new.callbacks.get(keyword), added, removed)
    for key, what in _SETTINGS.items():
        if old.models and new.models:
            yield from ceiling(what, old.settings.get(key), new.settings.get(key), figure)
    yield from setting("the agent's name", old.name, new.name)
    yield from setting("the model", listed(old.models, "then"), listed(new.models, "then"))
    if old.instructions != new.instructions:
        yield "undecidable", "the instructions to the model changed"
    if old.output != new.output:
        yield "undecidable", "the form of the final answer changed"
    if old.memory != new.memory:
        yield ("looser", "it now remembers facts between runs") if new.memory else ("tighter", "it no longer remembers")


def _extensions(old: Policy, new: Policy) -> Found:
    for name in new.extensions | old.extensions:
        was, now, what = old.extensions.get(name), new.extensions.get(name), f"the extension {name}"
        if was and "offers" in was.hooks and not (now and "offers" in now.hooks):
            yield "looser", f"{what} no longer limits which tools can be used"
        elif was and now:
            yield from code(what, was.code, now.code)
        else:
            yield "undecidable", f"{what} was {'added' if now else 'removed'}"


def _budget(old: Policy, new: Policy) -> Found:
    spans = [("one message", old.per_message, new.per_message), ("a whole run", old.whole_run, new.whole_run)]
    for span, before, after in spans:
        for limit in LIMITS:
            what = f"the budget of {'dollars' if limit == 'usd' else limit.replace('_', ' ')} for {span}"
            yield from ceiling(what, before.get(limit), after.get(limit), partial(amount, limit))
    yield from ceiling("the most calls in one turn", old.calls_per_turn, new.calls_per_turn, figure)
