"""What a reviewer should know about before signing an agent off."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from .amounts import UNBOUNDED, Write
from .arguments import meaning
from .policy import Policy, ToolPolicy
from .proved import Proved, proved_of
from .table import reachable
from .words import figure, listed, within
from .worst_case import WorstCase, holds_calls, holds_turns, own_enforcers

Severity = Literal["high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    subjects: tuple[str, ...]  # the tools, steps or sub-agents that it is about; none for the agent itself
    message: str
    advice: str
    details: tuple[str, ...] = ()  # what the solver found, in sentences


# By code: how bad it is, what is wrong, and what to do about it.
_KINDS: dict[str, tuple[Severity, str, str]] = {
    "claim_not_proved": (
        "high",
        "A claim is not proved.",
        "Mend the agent or the claim. The report and the verify command say why.",
    ),
    "own_enforcement": (
        "high",
        "A step that enforces the policy has been replaced, so no limit on a write can be vouched for.",
        "Keep the standard step, and put the extra check in a step in front of it.",
    ),
    "unbounded_write": (
        "high",
        "A write never asks a person, and no threshold bounds what it can do.",
        "Have it ask, always or above a threshold.",
    ),
    "unbounded_amount": (
        "high",
        "A threshold bounds one of a write's amounts, and another can be of any size.",
        "Put the threshold on a function that works out the whole value, or give the other amount a limit too.",
    ),
    "turns_not_enforced": (
        "high",
        "The model can take turn after turn without the budget being checked.",
        "Put the budget's guard back in front of the model.",
    ),
    "calls_not_enforced": (
        "high",
        "The budget caps calls, but they can run without that cap being checked.",
        "Put the guard on calls back between validation and authorization.",
    ),
    "half_done": (
        "medium",
        "A write can be left half done: a later step fails, nothing undoes it, and nobody is told.",
        "Lead that failure to a step that undoes the write, or to staff.",
    ),
    "unreachable_stage": (
        "medium",
        "A stage can never be reached, because of the guards or the rules on the way to it.",
        "Mend the guard or the rule, or remove the stage.",
    ),
    "impossible_rule": ("medium", "A rule can never hold.", "Mend it, or remove it."),
    "never_asked": (
        "medium",
        "An approval is never asked for, since no call that could be sent meets its condition.",
        "Mend the condition, or remove it.",
    ),
    "provider_tools": (
        "medium",
        "The model's provider runs a tool outside the policy, and can pass it anything in the conversation.",
        "Limit the tool in its own settings, or replace it with a tool of the agent's.",
    ),
    "no_done_check": (
        "medium",
        "Nothing checks the outcome: a run counts as completed on the model's word.",
        "Add a check of the outside world that must pass first.",
    ),
    "conditional_write": (
        "medium",
        "A write runs unattended whenever its rules or its flow let it, and no threshold limits what a call does.",
        "Have an engineer confirm the conditions, or add a threshold that asks on its own.",
    ),
    "adds_up": (
        "medium",
        "Calls that each stay under a write's limit can add up to more.",
        "Put the threshold on the run's total.",
    ),
    "requester_only": (
        "medium",
        "The requester's own confirmation can be enough for a write of any size.",
        "If the requester is a customer, have staff approve the large ones too.",
    ),
    "no_loop_detection": (
        "medium",
        "Nothing but the budget stops the model from repeating itself.",
        "Put the loop detector back.",
    ),
    "no_timeout": (
        "medium",
        "A tool has no timeout and the run has no deadline, so a hung service would hang the run.",
        "Give the tool a timeout.",
    ),
    "no_scope": (
        "medium",
        "A write needs no scope, so any user can have the agent propose it.",
        "Give it a scope.",
    ),
    "unattended_hand_over": (
        "low",
        "A write that hands the run to a person never asks first.",
        "Confirm that handing over is all that it does.",
    ),
    "repeatable": (
        "low",
        "A write may be made again, with the same arguments, without anyone being asked.",
        "Confirm that a repeat does no harm.",
    ),
    "negative_amount": (
        "low",
        "An amount has a ceiling but can be negative, to any size.",
        "Give the argument a minimum, or a threshold of its own, which denies a negative amount.",
    ),
    "separate_totals": (
        "low",
        "Each write has a limit of its own, so together they can move more than any one limit.",
        "Confirm that the sum is acceptable, or lower the limits.",
    ),
    "manual_recovery": (
        "low",
        "After a crash or a timeout, a person may have to find out whether a write happened.",
        "Give it a status check, and use the service's idempotency keys.",
    ),
    "manual_resend": (
        "low",
        "If a write's status check finds no receipt after a crash or a timeout, a person must settle it.",
        "Say how long the service can take to settle it, or use the service's idempotency keys.",
    ),
    "not_settled": (
        "low",
        "The solver gave up on a question about a write, so its worst case may be lower than is stated.",
        "Simplify the write's rules, or try again on a quieter machine.",
    ),
    "no_owner": ("low", "No team is named as answering for a write.", "Give it an owner."),
    "no_spend_cap": ("low", "The budget caps neither tokens nor dollars.", "Cap one of them."),
}


def findings(policy: Policy, worst: WorstCase, proved: Proved | None = None) -> list[Finding]:
    """Worst first, one of each kind. `proved` saves asking the solver again."""
    found: dict[str, list[str]] = defaultdict(list)
    details: dict[str, list[str]] = defaultdict(list)
    proved = proved or proved_of(policy)
    for path, flaw in proved.flaws:
        found[flaw.kind].append(within((*path, flaw.subject)))
        details[flaw.kind].append(flaw.sentence)
    for path, claim in proved.claims:
        if claim.verdict != "proved":
            found["claim_not_proved"].append(within(path))
            details["claim_not_proved"].append(f"{claim.verdict.capitalize()}: {claim.claim}")
    for path, member in policy.family():
        for code, subject in _of_agent(member, policy, worst):
            found[code].append(within((*path, subject) if subject else path))
    for write in worst.writes:
        for code, detail in _of_write(write):
            found[code].append(within(write.path) + detail)
    for joint in worst.sums:
        if joint.amount.per_message < UNBOUNDED:
            total = f"{joint.amount.measure} {_up_to(joint.amount.per_message)} for one message"
            found["separate_totals"].append(f"{listed(map(within, joint.paths))} ({total})")
    is_uncapped = min(worst.per_message[limit] for limit in ("tokens", "usd")) == math.inf
    if is_uncapped and "turns_not_enforced" not in found and any(each.has_model for _, each in policy.family()):
        found["no_spend_cap"] = []
    return [
        Finding(severity, code, _subjects(found[code], policy), message, advice, tuple(details[code]))
        for code, (severity, message, advice) in _KINDS.items()
        if code in found
    ]


def _subjects(names: list[str], policy: Policy) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name or policy.name for name in names)) if any(names) else ()


def _of_agent(agent: Policy, top: Policy, worst: WorstCase) -> Iterator[tuple[str, str]]:
    table = agent.graph
    yield from (("own_enforcement", name) for name in own_enforcers(table))
    yield from (("provider_tools", name) for name in agent.provider_tools)
    if not holds_turns(table):
        yield "turns_not_enforced", ""
    if not holds_calls(table) and any("calls" in each.per_message | each.whole_run for each in (agent, top)):
        yield "calls_not_enforced", ""
    if agent.has_model and table.playing("execute") and not any(row.shipped == "Looping" for row in table.rows):
        yield "no_loop_detection", ""
    if agent is top and agent.models and agent.has_model and not checks_outcome(agent):
        yield from (("no_done_check", name) for name in (agent.flow.completed_on_word if agent.flow else [""]))
    for name, tool in agent.tools.items():
        if tool.timeout is None and not tool.agent and worst.per_message["seconds"] == math.inf:
            yield "no_timeout", name


def checks_outcome(agent: Policy) -> bool:
    """Whether every way to `completed` passes the agent's `done` check."""
    table = agent.graph
    if agent.flow:  # it checks at each of its endings
        return "done" in agent.callbacks

    def unchecked(name: str) -> list[str]:
        judges = name in table.nodes and table.nodes[name].shipped == "decide_stop"
        return [row.target for row in table.exits[name] if not (judges and row.outcome in ("verified", "answered"))]

    return "done" in agent.callbacks and "completed" not in reachable([table.start], unchecked)


def recovers(tool: ToolPolicy) -> bool:
    """Whether an unknown write can be settled either way without a person."""
    return tool.idempotent or (tool.status is not None and tool.settles_within is not None)


def _of_write(write: Write) -> Iterator[tuple[str, str]]:
    tool, alone = write.tool, write.alone
    thresholds = {each.measure for each in alone.amounts if each.watched and each.per_call < UNBOUNDED}
    if alone.free:
        yield "unbounded_amount", f" ({listed(each.measure for each in alone.free)})"
    elif not alone.limited:
        unconditional = "unattended_hand_over" if tool.ends and not tool.amounts else "unbounded_write"
        yield "conditional_write" if tool.rules or write.is_earned else unconditional, ""
    elif not write.confirmed.limited and write.confirmed != alone:
        yield "requester_only", ""
    elif not write.decided.limited:
        yield "conditional_write", ""
    growing = [each for each in alone.amounts if each.per_call < each.per_message and not each.per_principal]
    if growing := [each for each in growing if each.measure in thresholds or not thresholds]:
        totals = (f"{each.measure} {_up_to(each.per_message)}" for each in growing)
        yield "adds_up", f" ({listed(totals)}{' for one message' * (alone.per_message < math.inf)})"
    held = (each for each in alone.amounts if each.per_call < UNBOUNDED or each.through)
    signed = [each for each in held if not (each.has_floor or each.is_computed) and meaning(each.measure) != "label"]
    flags = {
        "not_settled": not alone.is_settled,
        "no_scope": not tool.scope,
        "repeatable": tool.repeatable and alone.per_message > 1,
        "negative_amount": alone.per_message and signed,
        "manual_recovery": not (recovers(tool) or tool.status),
        "manual_resend": not recovers(tool) and tool.status,
        "no_owner": not tool.owner,
    }
    yield from ((code, "") for code, raised in flags.items() if raised)


def _up_to(total: Decimal) -> str:
    return f"up to {figure(total)}" if total < UNBOUNDED else "unbounded"
