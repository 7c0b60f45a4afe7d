"""Runs that interlock itself recorded, from a store or from an export, in the order in which they began."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeAlias

from ...core import upkeep
from ...core.errors import DamagedJournal
from ...core.journal import events as e
from ...core.journal.codec import decode
from ...core.principal import Principal
from ...core.state.definition import Definition
from ...core.storage import Checkpointer, Claim, Query
from ...core.tasks.drivers import drive
from .files import BadRecording, File, OnError, read_lines, report

Export: TypeAlias = File | Iterable[str | Mapping[str, Any]]
_PARENT_CHARS = 400  # of a run's id, that the ids of its sub-agents' runs begin with


def is_exported(data: Any) -> bool:
    return isinstance(data, Mapping) and "messages" not in data and isinstance(data.get("journal"), list)


@dataclass
class StoredRun:
    id: str
    entries: Sequence[Sequence[e.Event]]  # the events of each commit
    definitions: Mapping[str, Any]
    sub_agents: Mapping[str, StoredRun]  # by their ids

    @classmethod
    def parse(cls, data: Any) -> StoredRun:
        """Reads a line of `interlock export`."""
        if not is_exported(data):
            raise BadRecording("it is not a run that `interlock export` wrote. Keep those in a file of their own.")
        try:
            events = iter(list(decode(str(data["id"]), map(json.dumps, data["journal"]))))
            entries = [list(islice(events, len(each["events"]))) for each in data["journal"][:-1]] + [list(events)]
            children = [cls.parse(each) for each in data.get("sub_agents") or ()]
            run = cls(str(data["id"]), entries, dict(data.get("definitions") or {}), {it.id: it for it in children})
            if not (isinstance(entries[0][0], e.RunStarted) and isinstance(run.began, int | float)):
                raise ValueError("It does not begin with the run's start.")
        except (DamagedJournal, LookupError, TypeError, ValueError) as error:
            raise BadRecording(f"its journal cannot be read. {error}") from None
        return run

    @cached_property
    def events(self) -> list[e.Event]:
        return [event for entry in self.entries for event in entry]

    @property
    def started(self) -> e.RunStarted:
        started = self.entries[0][0]
        assert isinstance(started, e.RunStarted)
        return started

    @property
    def principal(self) -> Principal:
        return Principal(self.started.principal, self.started.scopes, self.started.tenant)

    @cached_property
    def fork(self) -> e.Forked | None:
        return next((each for each in reversed(self.entries[0]) if isinstance(each, e.Forked)), None)

    @property
    def began(self) -> float:
        return (self.fork or self.started).at

    @cached_property
    def policies(self) -> str:
        """The text of the policies that the run was under, which holds a digest of each rule that is code."""
        return json.dumps([each.get("policy") for each in self.definitions.values() if isinstance(each, Mapping)])

    def had_another_course(self, agent: Definition) -> bool:
        """Whether the run was under a graph, a budget or a flow that differs from this agent's."""
        if "course" not in agent.cache:
            agent.cache["course"] = _course(json.loads(agent.text))
        return any(_course(it) != agent.cache["course"] for it in self.definitions.values() if isinstance(it, Mapping))


def _course(described: Mapping[str, Any]) -> list[Any]:
    return [described.get(name) for name in ("start", "edges", "procedure")]


class History:
    """Some runs, each of which is read only when its turn comes, and what other runs had put in the ledgers."""

    def __init__(self, on_error: OnError = None) -> None:
        self._runs: dict[str, tuple[float, str | None, Callable[[], Any]]] = {}
        self._on_error = on_error
        self.others: Callable[[str], Iterable[Claim]] = lambda key: ()  # the rows of a ledger, by its key

    @classmethod
    def of_store(cls, agent: Definition, on_error: OnError = None) -> History:
        history, store = cls(on_error), agent.checkpointer
        for header in reversed(drive(upkeep.all_headers(agent, Query(agent.name)))):
            history._runs[header.id] = header.created, header.parent, partial(upkeep.exported, store, header)
        history.others = rows_of_others(store, history._runs)
        return history

    @classmethod
    def of_export(cls, export: Export, on_error: OnError = None) -> History:
        if isinstance(export, str | os.PathLike) or hasattr(export, "read"):
            return cls.of_lines(read_lines(export, checked_line, on_error), on_error)  # type: ignore[arg-type]
        return cls.of_lines((checked_line(json.loads(it) if isinstance(it, str) else it) for it in export), on_error)

    @classmethod
    def of_lines(cls, lines: Iterable[Mapping[str, Any]], on_error: OnError = None) -> History:
        """An export lists the latest run first, so it is held in memory, compressed. A run counts once."""
        history = cls(on_error)
        lengths: dict[str, int] = {}
        for line in lines:
            if len(line["journal"]) > lengths.get(line["id"], -1):
                packed, lengths[line["id"]] = zlib.compress(json.dumps(line).encode(), 1), len(line["journal"])
                history._runs[line["id"]] = line["created"], line.get("parent"), partial(_unpacked, packed)
        history._runs = dict(reversed(history._runs.items()))
        return history

    def __iter__(self) -> Iterator[StoredRun]:
        """A sub-agent's run comes inside its parent's, if that is here."""
        for run_id, (_, parent, read) in sorted(self._runs.items(), key=lambda item: item[1][0]):
            try:
                if parent not in self._runs and (data := read()):
                    yield StoredRun.parse(data)
            except (BadRecording, DamagedJournal) as cause:
                self.refuse(run_id, cause)

    def refuse(self, run_id: str, cause: Exception) -> None:
        report(BadRecording(f"Run {run_id}: {cause}"), self._on_error)


def checked_line(data: Any, number: int = 0) -> Mapping[str, Any]:
    """The line itself, if it has what is needed to put it in order."""
    if not is_exported(data):
        StoredRun.parse(data)
    if not (isinstance(data.get("id"), str) and type(data.get("created")) in (int, float)):
        raise BadRecording('an exported run must have an "id" that is text, and a "created" that is a number.')
    if not isinstance(data.get("parent"), str | None):
        raise BadRecording('the "parent" of an exported run must be text.')
    line: Mapping[str, Any] = data
    return line


def _unpacked(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))


def rows_of_others(store: Checkpointer, run_ids: Iterable[str]) -> Callable[[str], list[Claim]]:
    """Reads a ledger's rows, less those of these runs and their sub-agents: other agents', and deleted runs'."""
    own = set(run_ids)
    parents = {each[:_PARENT_CHARS] for each in own}

    def is_own(run_id: str) -> bool:
        return run_id in own or any(run_id[:place] in parents for place, it in enumerate(run_id) if it == "/")

    return lambda key: [row for row in store.ledger(key)[1] if not is_own(row.run_id)]
