"""Watching a run. An observer cannot change it, and its errors are logged and ignored."""

from __future__ import annotations

from ..data.value_class import value_class
from ..graph.edge import Edge
from ..journal.events import Event
from ..state.run_state import RunState
from ..tasks.requests import Invoke


@value_class
class Text:
    """A piece of a reply, as it arrives."""

    text: str


@value_class
class TextDiscarded:
    """The text so far of the reply in progress came from an attempt that failed. Take it off the screen."""


class Observer:
    """Override what you need. The methods run on the run's own thread or loop, and must not wait."""

    wants_text = False

    def opened(self, state: RunState, parent: RunState | None) -> None:
        """A worker is about to advance the run."""

    def saw(self, state: RunState, item: Event | Edge | Text | TextDiscarded) -> None:
        """An event or an edge, once it is stored; or text, from the model's thread."""

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        """The call to make in place of `invoke`, for tracing. It must do the same."""
        return invoke

    def closed(self, state: RunState, error: BaseException | None) -> None:
        """The worker has let the run go."""
