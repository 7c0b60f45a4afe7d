"""Competing workers on Postgres, killed at random: python benchmarks/chaos.py [--runs N] [--notices] [--keys]

Each run is a refund, a denied refund or a purchase, with one of the three kinds of write. Every run is offered to two
workers. The exit status is 1 unless all of them end with the services' ledger right.

With --notices, each wait is sent to a webhook's receiver that is often down, and nobody answers a wait until the
receiver has it. So a run whose notice is lost never ends. With --keys, the store is signed and encrypted, and must pass
its audit afterwards.
"""

import argparse
import itertools
import logging
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from interlock import RunBusy, StaleApproval, StorageError
from interlock.audit import audit
from interlock.checkpointers import Key, Postgres, Sealed
from interlock.hosts.notifier import Notifier
from interlock.testing import FakeClock

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.crash_stories import KINDS, STORIES, Services, agent_for, faults, play
from support.postgres_server import running_postgres
from support.receiver import SECRET, Receiver

LEASE = 2.0
SECONDS_BETWEEN_KILLS = 0.1
STUCK_AFTER = 60.0  # seconds in which no run has ended
PLOTS = list(itertools.product(STORIES.values(), KINDS))


class SharedClock(FakeClock):
    """It keeps real time, so that a notice's retry falls due, and all workers skip whatever one of them waits for."""

    def __init__(self):
        super().__init__()
        self.skipped = multiprocessing.RawValue("d")

    def now(self):
        return time.time() + self.skipped.value

    def advance(self, seconds):
        super().advance(seconds)
        self.skipped.value += seconds


class Announcements(Services):
    """What the receiver has taken, in a ledger that the workers can read."""

    def append(self, taken):
        message_id, message = taken
        about = message["metadata"]["event_payload"]
        if about["run"].startswith("warm-up"):
            return
        self.act("messages", message_id)
        for wait in about["waits"]:
            self.act("waits", f"{about['run']} {wait['id']}", key=f"{about['run']} {wait['id']}", deduplicate=True)

    def unheard(self, run):
        return [each for each in run.waits if each.needs_person and not self.find(f"{run.id} {each.id}")]

    def has_all(self, run):
        return not self.unheard(run)

    def fault(self):
        """In every four seconds it refuses messages for one, and for half of one takes them but does not answer."""
        if (phase := time.time() % 4) < 1:
            self.act("refusals", "refused")
            return 503, "service_unavailable"
        return "drop" if phase < 1.5 else None

    @contextmanager
    def receiving(self):
        """Gives the options for an agent that sends here. The receiver is a process, since this one forks."""
        logging.getLogger("interlock").addFilter(lambda record: "The webhook's receiver" not in record.getMessage())
        with Receiver() as receiver:
            receiver.taken, receiver.fault = self, self.fault
            process = multiprocessing.get_context("fork").Process(target=receiver.serve_forever)
            process.start()
            try:
                notifier = Notifier(receiver.url, secret=SECRET, inbox="https://inbox.example.com")
                yield {"on_wait": notifier, "clock": SharedClock()}
            finally:
                process.kill()
                process.join()

    def __str__(self):
        ids = [message_id for _, message_id in self.of("messages")]
        return (
            f"waits announced: {len(self.of('waits'))}; attempts that met an outage: {len(self.of('refusals'))}; "
            f"repeats, by their id: {len(ids) - len(set(ids))}"
        )


def agents(services, store, boundary=lambda name: None, **options):
    return [(story, agent_for(story, kind, services, store, boundary, **options)) for story, kind in PLOTS]


def work(cast, services, heard, ended, worker, workers):
    """Its own runs and its neighbour's, in the order in which the neighbour takes them."""
    mine = [number for number in range(len(ended)) if number % workers in (worker, (worker + 1) % workers)]
    while pending := [number for number in mine if not ended[number]]:
        for number in pending:
            story, agent = cast[number % len(cast)]
            with suppress(RunBusy, StaleApproval, StorageError):
                if ended[number]:
                    continue
                run = play(agent, story, services, f"run-{number}", heard.has_all if heard else lambda run: True)
                if run is None:
                    agent.recover()
                elif run.reason == "worker_died":  # killed three times at one node, it waits for an operator
                    agent.resume(run.id)
                else:
                    ended[number] = True
        time.sleep(0.05)


def storm(cast, services, heard, runs, workers, chance):
    """Kill and replace workers until every run has ended. Gives the number of kills."""
    context = multiprocessing.get_context("fork")
    ended = context.RawArray("b", runs)  # without a lock, which a killed worker would keep

    def start(worker):
        process = context.Process(target=work, args=(cast, services, heard, ended, worker, workers))
        process.start()
        return process

    processes = [start(worker) for worker in range(workers)]
    kills, count, progressed = 0, 0, time.monotonic()
    try:
        while count < runs and time.monotonic() - progressed < STUCK_AFTER:
            time.sleep(chance.expovariate(1 / SECONDS_BETWEEN_KILLS))
            if any(process.exitcode for process in processes):
                sys.exit("A worker failed by itself.")
            if (victim := processes[worker := chance.randrange(workers)]).is_alive():
                victim.kill()
                victim.join()
                processes[worker], kills = start(worker), kills + 1
            if sum(ended) > count:
                count, progressed = sum(ended), time.monotonic()
    finally:
        for process in processes:
            process.kill()
            process.join()
    return kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--notices", action="store_true", help="announce each wait to a receiver that is often down")
    parser.add_argument("--keys", action="store_true", help="sign and encrypt the store, and audit it at the end")
    options = parser.parse_args()
    with running_postgres() as server, tempfile.TemporaryDirectory() as folder:
        services = Services(Path(folder, "services.db")).create()
        heard = Announcements(Path(folder, "heard.db")).create() if options.notices else None
        database = Postgres(server.url, lease=LEASE)
        with (
            heard.receiving() if heard else nullcontext({}) as notifying,
            closing(Sealed(database, Key(Key.generate())) if options.keys else database) as store,
        ):
            # The services take a few milliseconds, so that many kills fall inside a write.
            cast = agents(services, store, lambda name: time.sleep(0.003), **notifying)
            for number, (story, agent) in enumerate(cast):  # so that no new worker pays for imports
                play(agent, story, services, f"warm-up-{number}")
            began = time.monotonic()
            kills = storm(cast, services, heard, options.runs, options.workers, random.Random(options.seed))
            seconds = time.monotonic() - began
            found, statuses, events = Counter(), Counter(), Counter()
            for number in range(options.runs):
                story, agent = cast[number % len(cast)]
                if not store.read(f"run-{number}"):
                    found["wrong ending"] += 1
                    statuses["never started"] += 1
                    continue
                run = agent.get(f"run-{number}")
                found.update(faults(story, services, run))
                found.update("unannounced" for _ in (heard.unheard(run) if heard else ()))
                statuses[f"failed ({run.reason})" if run.status == "failed" else run.status] += 1
                events["given up"] += any(getattr(each, "reason", None) == "worker_died" for each in run.events)
                events["effects"] += sum(not action.startswith("yes") for _, action in services.of(run.id))
                events["unknown"] += sum(bool(each.attempts.lost) for each in run.state.calls.records.values())
            report = audit(database, store.public_key) if options.keys else None
            found.update(report.findings if report else ())
        announced = f"{heard}\nunannounced: {found['unannounced']}" if heard else None
    print(f"{options.runs} runs, {options.workers} workers, {kills} kills, {seconds:.0f} s")
    print("statuses:", ", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    print(f"effects: {events['effects']}; writes that a kill left unknown: {events['unknown']}")
    print(f"runs that were resumed after three kills in a row: {events['given up']}")
    for fault in ("duplicate", "unapproved", "lost receipt", "wrong effects", "wrong ending"):
        print(f"{fault}: {found[fault]}")
    if announced:
        print(announced)
    if report:
        print(f"audit: {report.entries} entries, {len(report.findings)} findings", *report.findings, sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
