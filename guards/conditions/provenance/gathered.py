"""What a run has read from outside, and where each piece was first seen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ....core.data.plain import readable
from ....core.journal import events as e
from ....core.policy.case import History
from .fields import parsed, pieces
from .given import proposals, proposed_values
from .words import Phrases, Tokens, tokens

MAX_INDEXED_CHARS = 250_000  # of one result
PIECE_CHARS = 8  # the least that a scalar counts for, so that very many tiny ones are bounded too


class Source(NamedTuple):
    order: int  # among the run's events
    tool: str  # empty for what no tool returned
    where: str


class Gathered:
    """A view of tool results and recalled text, and of the values that the model has put in calls."""

    def __init__(self) -> None:
        self.fields: defaultdict[str, dict[Tokens, Source]] = defaultdict(dict)  # by tool, as is `text`
        self.text: defaultdict[str, Phrases[Source]] = defaultdict(Phrases)
        self.proposed: Phrases[int] = Phrases()
        self.exposed = False  # to anything from outside
        self.unsearched: Source | None = None
        self._order = 0

    def apply(self, event: e.Event, state: History) -> None:
        self._order += 1
        match event:
            case e.ModelReplied() | e.CallPlanned() | e.CallRewritten(is_repair=True):
                for arguments in proposals(event).values():
                    for value in proposed_values(arguments):
                        self.proposed.add(tokens(value), self._order)
            case e.Recalled() if event.text and not event.is_a_copy:
                self._add_text(event.text, Source(self._order, "", "recalled text"))
            case e.Signalled() if event.payload is not None:
                self._add_structure(event.payload, Source(self._order, "", f"the event {event.name}"), has_fields=False)
            case e.UserSpoke() if event.attachments:
                self.exposed = True
            case e.HistoryImported(turns):
                self._add_history(turns)
            case e.Recorded("outside_model"):  # a gateway is not told all that its model reads
                self.exposed = True
            case e.Recorded("provider_tools"):
                where = "what a tool at the model's provider read, which cannot be searched"
                self.exposed, self.unsearched = True, Source(self._order, "", where)
            case e.CallFinished(outcome="ok" | "error"):
                self._add_result(event, state)

    def _add_history(self, turns: Sequence[Mapping[str, Any]]) -> None:
        """Even the user's turns are outside text, since other programs put documents and results there."""
        source = Source(self._order, "", "the imported history")
        for turn in turns:
            self._add_text(f"{turn.get('arguments', '')}\n{turn['text']}".replace("\\n", " "), source)
            if turn.get("attachments"):
                self.unsearched = source._replace(where=f"a file in {source.where}, which is not searched")

    def _add_result(self, event: e.CallFinished, state: History) -> None:
        record = state.past_call(event.call)
        assert record
        value = record.result
        source = Source(self._order, record.tool, f"the result of {record.tool}")
        if record.is_built_in and record.tool == "ask_user":
            return
        if any(each["id"] in record.text for each in event.attachments):
            self.unsearched = source._replace(where=f"an image or a PDF in {source.where}, which cannot be searched")
        if event.outcome == "error":
            self._add_text(readable(value).replace("\\n", " "), Source(self._order, "", f"an error from {record.tool}"))
        elif record.sub_agent_run or record.is_built_in:  # a model's words, or a page cut from the middle of a result
            self._add_structure(value, source._replace(tool=""), has_fields=False)
        elif not isinstance(value, str):
            self._add_structure(value, source)
        elif len(value) > MAX_INDEXED_CHARS:
            self._add_text(value, source)
        elif (structure := parsed(value)) is not None:
            self._add_structure(structure, source)
        else:  # a lone word, such as an id, is as good as a field
            self._add_structure(value, source, has_fields=len(value.split(maxsplit=1)) == 1)

    def _add_structure(self, value: Any, source: Source, has_fields: bool = True) -> None:
        self.exposed, room = True, MAX_INDEXED_CHARS
        try:
            for name, text, is_field in pieces(value):
                if is_field and has_fields:
                    self.fields[source.tool].setdefault(tokens(text), source)
                # A field is trusted only whole. A value picked out of a few words may be a stranger's.
                if not (is_field and has_fields) or len(text.split(maxsplit=3)) > 3:
                    under = f", under {name}" if name.isidentifier() and len(name) <= 40 else ""
                    self._add_text(text[:room], source._replace(where=source.where + under))
                room -= max(len(text), PIECE_CHARS)
                if room < 0:
                    raise ValueError("it is too large")
        except ValueError:
            self.unsearched = _too_large(source)

    def _add_text(self, text: str, source: Source) -> None:
        self.exposed = True
        self.text[source.tool].add(tokens(text[:MAX_INDEXED_CHARS]), source)
        if len(text) > MAX_INDEXED_CHARS:
            self.unsearched = _too_large(source)


def _too_large(source: Source) -> Source:
    return source._replace(where=f"{source.where}, which is too large to search")
