"""Whether one policy stops all that another does. It reads the plain JSON of `Condition.outline` and `Tool.outline`."""

from collections.abc import Hashable
from typing import Literal

from .implication import Identify, Outline, all_of, claim, follows


def compare_tools(old: Outline, new: Outline) -> Literal["as_strict", "looser", "unknown"]:
    """How a tool's new policy stands to its old one.

    It is "unknown" if it would be as strict, but for a rule or amount function with the same words and other code.
    Any other change that cannot be proved as strict counts as "looser".
    """
    if old == new:
        return "as_strict"
    if _settings_loosened(old, new) or not _stops_as_much(old, new, _words):
        return "looser"
    return "as_strict" if _stops_as_much(old, new, _words_and_code) else "unknown"


def compare_agents(old: Outline, new: Outline) -> tuple[list[str], list[str]]:
    """The ways in which an agent's new policy is looser, in words; and the tools of which that cannot be told."""
    looser = [f"{each} is gone" for each in old.get("hooks", ()) if each not in new["hooks"]]
    # A node or a guard that is gone may have stood before any write.
    lacks_a_step = not {*old.get("steps", ())} <= {*new["steps"]}
    unknown = [name for name, tool in new["tools"].items() if lacks_a_step and tool["effect"] == "write"]
    for name, tool in new["tools"].items():
        if (was := old["tools"].get(name, False)) is None:  # its policy was not stored
            continue
        if tool.get("agent"):
            inner = compare_agents((was and was.get("agent")) or {"tools": {}}, tool["agent"])
            looser, unknown = [*looser, *inner[0]], [*unknown, *inner[1]]
        verdict = compare_tools(was, tool) if was else "looser" if _writes_unasked(tool) else "as_strict"
        if verdict == "looser":
            looser.append(f"{name} is less guarded" if was else f"{name} is a new write that does not always ask")
        elif verdict == "unknown":
            unknown.append(name)
    return looser, unknown


def _writes_unasked(tool: Outline) -> bool:
    return tool["effect"] == "write" and not any(ask["when"]["kind"] == "always" for ask in tool["asks"])


def _settings_loosened(old: Outline, new: Outline) -> bool:
    if old["scope"] and new["scope"] != old["scope"]:
        return True
    if old.get("keeps") is not None and (new.get("keeps") is None or not {*new["keeps"]} <= {*old["keeps"]}):
        return True  # its sub-agent keeps more of the principal's scopes
    if old["effect"] == "read":
        return False
    return bool(
        new["effect"] == "read"
        or (old["key"] and not (new["key"] and {*new["key"]} <= {*old["key"]}))
        or (new["repeatable"] and not old["repeatable"])
    )


def _stops_as_much(old: Outline, new: Outline, identify: Identify) -> bool:
    """Whether what was denied still is, and what went to an approver still goes to that one or is denied."""
    passed, passes = (
        all_of(
            [claim(rule, True, identify) for rule in tool.get("require", ())]
            + ([claim(tool["deny"], False, identify)] if tool["deny"] else [])
        )
        for tool in (old, new)
    )
    for ask in old["asks"]:
        unasked = (claim(each["when"], False, identify) for each in new["asks"] if is_as_demanding(each, ask))
        if not follows(all_of([passes, *unasked]), claim(ask["when"], False, identify)):
            return False
    return follows(passes, passed)


def is_as_demanding(new: Outline, old: Outline) -> bool:
    """Whether one `Ask` needs as many of the same people as another, and passes to no others sooner."""
    was, now = old.get("escalation"), new.get("escalation")
    escalates_no_sooner = not now or (was is not None and now[0] == was[0] and now[1] >= was[1])
    return bool(new["scope"] == old["scope"] and new.get("people", 1) >= old.get("people", 1) and escalates_no_sooner)


def _words(code: Outline) -> Hashable:
    return code.get("sentence"), code.get("measure")


def _words_and_code(code: Outline) -> Hashable:
    return _words(code), code["code"]
