"""The rules for a store that several workers share. They start real processes, and kill and freeze them."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...core.errors import DefinitionError, RunBusy
from ...core.storage import Checkpointer, ClaimConflict, Memo, Query
from .case import Case, claim, expect, header, put, raises
from .mailbox import LETTER, race_posts_with_releases

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    Job = Callable[[Checkpointer, Connection], object]

_ANSWER_SECONDS = 120.0


def check_picklable(open_store: Callable[[str], Checkpointer]) -> None:
    """Refuse a function that cannot be sent to another process."""
    try:
        pickle.dumps(open_store)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise DefinitionError(
            f"Other processes cannot call {open_store!r:.80}: {error}. Define it at the top of a module, "
            "or pass shared=False if the store lives in one process."
        ) from None


class _Worker:
    """Another process, which opens the case's store and does a job on it. It is killed when the rule ends."""

    def __init__(self, case: Case, job: Job) -> None:
        import multiprocessing

        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(case.open_store, case.name, job, theirs), daemon=True)
        self._process.start()
        theirs.close()
        case.cleanup.enter_context(self._pipe)
        case.cleanup.callback(self.kill)

    def send(self, message: object) -> None:
        self._pipe.send(message)

    def receive(self) -> object:
        """The job's next message, then its result or the name and text of its error."""
        if not self._pipe.poll(_ANSWER_SECONDS):
            raise AssertionError(f"another process gave no answer in {_ANSWER_SECONDS:g} seconds")
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise AssertionError(
                'another process ended early. A script must call check_checkpointer() under if __name__ == "__main__"'
            ) from None

    def signal(self, number: int) -> None:
        if self._process.pid is not None:
            os.kill(self._process.pid, number)

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


def _work(open_store: Callable[[str], Checkpointer], name: str, job: Job, pipe: Connection) -> None:
    try:
        pipe.send(job(open_store(name), pipe))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")


def _store_and_wait(store: Checkpointer, pipe: Connection) -> None:
    hold = store.acquire("a")
    store.define("d", "1")
    store.remember("ana", Memo("m", "tea", 1.0))
    store.post("a", LETTER)
    store.request_cancel("a")
    store.append(hold, 0, "1", header("a"), [claim(position=0)])
    pipe.send("held")
    pipe.recv()
    store.append(hold, 1, '"late"')


def _holder(case: Case) -> _Worker:
    worker = _Worker(case, _store_and_wait)
    expect("the other process's answer", worker.receive(), "held")
    return worker


def a_killed_worker_loses_its_hold_and_nothing_that_it_stored(case: Case) -> None:
    store, worker = case.open(), _holder(case)
    with raises(RunBusy, "acquiring a run that another process holds"):
        store.acquire("a")
    expect("the unheld runs while the worker lives", store.headers(Query(unheld=True)), [])
    worker.kill()
    expect("its entries", store.read("a"), ["1"])
    expect("its header and claim", (store.headers(Query()), store.ledger("k")[0]), ([header("a")], 1))
    expect("its definition and memo", (store.definition("d"), len(store.recall("ana"))), ("1", 1))
    expect("its letter", store.mailbox("a"), [LETTER])
    case.eventually(lambda: store.headers(Query(unheld=True)), "a killed worker's run is listed as unheld")
    hold = case.acquire(store, "a")
    expect("`cancelled` and `has_mail`", (hold.cancelled, hold.has_mail), (True, True))
    store.append(hold, 1, "2")


def a_frozen_worker_keeps_its_run_or_cannot_append(case: Case) -> None:
    if sys.platform == "win32":  # which cannot freeze a process with a signal
        return
    store, worker = case.open(), _holder(case)
    worker.signal(signal.SIGSTOP)
    try:
        store.release(case.acquire_when_free(store, "a", "a frozen worker's hold ends"))
    except AssertionError:
        wanted = "None", ["1", '"late"']  # a lock that lasts as long as its process is safe too
    else:
        wanted = "HoldLost", ["1"]
    worker.signal(signal.SIGCONT)
    worker.send("append")
    expect("its error, and the entries", (str(worker.receive()).partition(":")[0], store.read("a")), wanted)


def an_idle_hold_lasts_as_long_as_its_worker(case: Case) -> None:
    store, other = case.open(), case.open()
    hold = case.acquire(store, "idle")
    # A dead worker's hold measures the store's lease, which the idle one must outlast.
    _holder(case).kill()
    began = time.monotonic()
    case.acquire_when_free(other, "a", "a killed worker's hold ends")
    time.sleep((time.monotonic() - began) / 4)
    with raises(RunBusy, "acquiring a run whose holder is alive and idle"):
        other.acquire("idle")
    store.append(hold, 0, "1")


def cancels_and_letters_reach_another_worker(case: Case) -> None:
    holder, sender = case.open(), case.open()
    idle, busy, leaving = (case.acquire(holder, run_id) for run_id in "abc")
    for run_id in "ab":
        sender.request_cancel(run_id)
        sender.post(run_id, LETTER)
    holder.append(busy, 0, "1")
    expect("`cancelled` and `has_mail` after an append", (busy.cancelled, busy.has_mail), (True, True))
    case.eventually(lambda: idle.cancelled and idle.has_mail, "an idle hold learns of a cancel and a letter")
    sender.post("c", LETTER)
    holder.release(leaving)
    expect("`has_mail` after release", leaving.has_mail, True)
    race_posts_with_releases(holder, sender)


def _compete(store: Checkpointer, pipe: Connection) -> int:
    pipe.send("ready")
    name, won = pipe.recv(), 0
    for n in range(30):
        try:
            put(store, f"{name}-{n}", claims=[claim(f"k{n}", f"{name}-{n}", position=0)])
            won += 1
        except ClaimConflict:
            pass
        while True:
            try:
                hold = store.acquire("shared")
                break
            except RunBusy:
                time.sleep(0.001)
        length = len(store.read("shared"))
        store.append(hold, length, str(length))
        store.release(hold)
    return won


def processes_that_start_together_share_holds_and_ledgers(case: Case) -> None:
    workers = [_Worker(case, _compete) for _ in range(3)]
    expect("the other processes' answers", [worker.receive() for worker in workers], ["ready"] * 3)
    for name, worker in enumerate(workers):
        worker.send(name)
    results = [worker.receive() for worker in workers]
    expect("their errors", [result for result in results if not isinstance(result, int)], [])
    expect("the winners of 30 ledgers", sum(result for result in results if isinstance(result, int)), 30)
    expect("the run that they took turns at", case.open().read("shared"), list(map(str, range(90))))


RULES = (
    a_killed_worker_loses_its_hold_and_nothing_that_it_stored,
    a_frozen_worker_keeps_its_run_or_cannot_append,
    an_idle_hold_lasts_as_long_as_its_worker,
    cancels_and_letters_reach_another_worker,
    processes_that_start_together_share_holds_and_ledgers,
)
