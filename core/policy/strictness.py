"""Whether one policy stops all that another does. It reads the plain JSON of `Condition.outline` and `Tool.outline`."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Literal

Outline = Mapping[str, Any]
Same = Callable[[Outline, Outline], bool]


def implies(one: Outline, other: Outline, same: Same) -> bool:
    """Whether `other` is sure to hold whenever `one` does. `same` says if two rules, or two measures, are one."""
    if other["kind"] == "always":
        return True
    if one["kind"] == "either":
        return all(implies(part, other, same) for part in one["parts"])
    if other["kind"] == "both":
        return all(implies(one, part, same) for part in other["parts"])
    if one["kind"] == "both" or other["kind"] == "either":
        return (one["kind"] == "both" and any(implies(part, other, same) for part in one["parts"])) or (
            other["kind"] == "either" and any(implies(one, part, same) for part in other["parts"])
        )
    if one["kind"] != other["kind"] or not same(one, other):
        return False
    if one["kind"] != "above":
        return True
    covered = one["per"] == "call" or (one["per"] == other["per"] and (one["window"] or 0) <= (other["window"] or 0))
    return covered and Decimal(other["limit"]) <= Decimal(one["limit"])


def compare_tools(old: Outline, new: Outline) -> Literal["as_strict", "looser", "unknown"]:
    """How a tool's new policy stands to its old one.

    It is "unknown" if it would be as strict, but for a rule or amount function with the same words and other code.
    """
    if old == new:
        return "as_strict"
    if _settings_loosened(old, new) or not _stops_as_much(old, new, _same_words):
        return "looser"
    return "as_strict" if _stops_as_much(old, new, _same_words_and_code) else "unknown"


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


def _stops_as_much(old: Outline, new: Outline, same: Same) -> bool:
    """Whether what was denied still is, and what went to an approver still goes to that one or is denied."""
    denied = [new["deny"]] if new["deny"] else []
    pairs = [(old["deny"], denied)] if old["deny"] else []
    for ask in old["asks"]:
        pairs.append((ask["when"], [*denied, *(each["when"] for each in new["asks"] if each["scope"] == ask["scope"])]))
    return all(implies(was, {"kind": "either", "parts": now}, same) for was, now in pairs)


def _same_words(one: Outline, other: Outline) -> bool:
    same_form = (one["code"] is None) == (other["code"] is None)  # an argument is not a function of the same name
    return same_form and all(one.get(part) == other.get(part) for part in ("sentence", "measure"))


def _same_words_and_code(one: Outline, other: Outline) -> bool:
    return _same_words(one, other) and one["code"] == other["code"]
