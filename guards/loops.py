"""Loop detection, from the history alone."""

from dataclasses import dataclass

from ..core.state import State


@dataclass(frozen=True)
class Looping:
    times: int = 3
    reason = "loop_detected"

    def __call__(self, state: State) -> bool:
        if state.open or not state.turn:
            return False
        recent = [state.records[f"call_{n}"] for n in range(len(state.records), 0, -1)[: self.times]]
        same = {(each.tool, each.source, each.text) for each in recent}
        return len(recent) == self.times and len(same) == 1 and not state.repairs

    def __str__(self) -> str:
        return "the model is going round in circles"
