"""After a person's no or edit, staff are asked about later writes like it. This mirrors `core.calls.refusals`.

That matters to one kind of step: a `Do` whose tool asks nobody, since whoever is asked may change its arguments.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

from ..core.policy.likeness import Likeness, names_a_target
from ..core.policy.tool import Tool
from ..core.rules.shapes import shape_of
from ..flows import Do, Flow
from .logic import Truth, both, either, formula, no, real
from .scenes import Offer, Scene
from .steps import Step, System
from .values import Value


class Refusals:
    def __init__(self, system: System, flow: Flow) -> None:
        self._system, memory = system, system.memory
        tools = dict.fromkeys(flow.tool_of(it) for it in flow.stages.values() if isinstance(it, Do))
        # For each such tool: whether a call like its own may have been refused, and, for a story, on what subject.
        self._cells = {
            it: (memory.cell(False), memory.cell(real(0))) for it in tools if it.effect == "write" and not it.asks
        }
        for name, offers in system.offers.items():
            if any(each.tool.effect == "write" for each in offers):
                memory.keep_whether_made(name)

    def _concerned(self, refused: Tool) -> list[Tool]:
        schema = refused.parameters
        has_subject = schema.get("properties") or schema.get("additionalProperties") is not False
        return [it for it in self._cells if it.name == refused.name or (has_subject and _may_move_money(it))]

    def add_steps(self, stage: str, tools: Iterable[str], routed: Collection[str]) -> None:
        """A step for each call of the model's that a person may refuse. It stands for an edit too."""
        for offer in (each for name in tools for each in self._system.offers_within(name)):
            tool = offer.tool
            if (tool.asks or (tool.effect == "write" and not tool.repeatable)) and (others := self._concerned(tool)):
                play = partial(self._refuse, offer, not offer.via and tool.name in routed)
                changes = [cell.name for each in others for cell in self._cells[each]]
                self._system.steps.append(Step(stage, stage, play, only_changes=changes))

    def _refuse(self, offer: Offer, runs_alone: bool, scene: Scene) -> None:
        scene.propose(offer)
        moment, passes = scene.judge()
        scene.needs.append(self.may_be_asked(scene, runs_alone))
        is_asked = either(*moment.asks)
        scene.algebra.hints.append(both(*passes, either(is_asked, not runs_alone and offer.tool.effect == "write")))
        scene.act |= {"declined": True, "twice": formula(no(is_asked))}
        self.note(scene, True, scene.arguments)

    def may_be_asked(self, scene: Scene, runs_alone: bool) -> Truth:
        """Whether a call may wait for a person with no earlier refusal: by its policy, or as a repeat."""
        assert scene.offer
        return bool(scene.offer.tool.asks) or not runs_alone or scene.may_repeat()

    def note(self, scene: Scene, is_refused: Truth, arguments: Mapping[str, Value | None]) -> None:
        assert scene.offer
        subject = arguments.get(_subject_of(scene.offer.tool))
        for tool in self._concerned(scene.offer.tool) if is_refused is not False else ():
            was_refused, about = self._cells[tool]
            was_refused.put(scene.state, (), True, is_refused)
            about.put(scene.state, (), subject.x if subject else real(0), is_refused)

    def bear_on(self, scene: Scene, arguments: Mapping[str, Value | None]) -> tuple[Truth, Truth]:
        """Whether an earlier refusal may have staff asked about a call, and whether a replay should find it so."""
        assert scene.offer
        if scene.offer.tool not in self._cells:
            return False, False
        was_refused, about = (cell.get(scene.state) for cell in self._cells[scene.offer.tool])
        scene.tests.append(was_refused)
        subject = arguments.get(_subject_of(scene.offer.tool))
        return was_refused, both(was_refused, subject.x == about if subject else True)


def _subject_of(tool: Tool) -> str:
    """The argument that most likely says whom or what a call is about."""
    shape = shape_of(tool.parameters)
    texts = [name for name in shape.schema.get("properties", ()) if shape.field(name).kind == "text"]
    return next(filter(names_a_target, texts), next(iter(texts), ""))


def _may_move_money(tool: Tool) -> bool:
    shape = shape_of(tool.parameters)
    names = list(shape.schema.get("properties", ()))
    is_open = shape.schema.get("additionalProperties") is not False
    if is_open or any(shape.field(name).kind not in ("text", "flag", "time") for name in names):
        return True
    return Likeness(tool.name, dict.fromkeys(names, "1")).moves_money
