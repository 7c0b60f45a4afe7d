"""Competing workers on Postgres, killed at random: python benchmarks/chaos.py [--runs N] [--workers N] [--seed N]

Each run is a refund, a denied refund or a purchase, with one of the three kinds of write. Every run is offered to two
workers. The exit status is 1 unless all of them end with the services' ledger right.
"""

import argparse
import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from interlock import RunBusy, StaleApproval, StorageError
from interlock.checkpointers import Postgres

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.crash_stories import KINDS, STORIES, Services, agent_for, faults, play
from support.postgres_server import running_postgres

LEASE = 2.0
SECONDS_BETWEEN_KILLS = 0.1
STUCK_AFTER = 60.0  # seconds in which no run has ended
PLOTS = list(itertools.product(STORIES.values(), KINDS))


def agents(services, store, boundary=lambda name: None):
    return [(story, agent_for(story, kind, services, store, boundary)) for story, kind in PLOTS]


def work(cast, services, ended, worker, workers):
    """Its own runs and its neighbour's, in the order in which the neighbour takes them."""
    mine = [number for number in range(len(ended)) if number % workers in (worker, (worker + 1) % workers)]
    while pending := [number for number in mine if not ended[number]]:
        for number in pending:
            story, agent = cast[number % len(cast)]
            with suppress(RunBusy, StaleApproval, StorageError):
                if not ended[number]:
                    play(agent, story, services, f"run-{number}")
                    ended[number] = True
        time.sleep(0.05)


def storm(cast, services, runs, workers, chance):
    """Kill and replace workers until every run has ended. Gives the number of kills."""
    context = multiprocessing.get_context("fork")
    ended = context.RawArray("b", runs)  # without a lock, which a killed worker would keep

    def start(worker):
        process = context.Process(target=work, args=(cast, services, ended, worker, workers))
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
    options = parser.parse_args()
    with running_postgres() as server, tempfile.TemporaryDirectory() as folder:
        services = Services(Path(folder, "services.db")).create()
        with closing(Postgres(server.url, lease=LEASE)) as store:
            # The services take a few milliseconds, so that many kills fall inside a write.
            cast = agents(services, store, lambda name: time.sleep(0.003))
            for number, (story, agent) in enumerate(cast):  # so that no new worker pays for imports
                play(agent, story, services, f"warm-up-{number}")
            began = time.monotonic()
            kills = storm(cast, services, options.runs, options.workers, random.Random(options.seed))
            seconds = time.monotonic() - began
            found, statuses, events = Counter(), Counter(), Counter()
            for number in range(options.runs):
                story, agent = cast[number % len(cast)]
                run = agent.get(f"run-{number}")
                found.update(faults(story, services, run))
                statuses[run.status] += 1
                events["effects"] += sum(not action.startswith("yes") for _, action in services.of(run.id))
                events["unknown"] += sum(bool(each.attempts.lost) for each in run.state.calls.records.values())
    print(f"{options.runs} runs, {options.workers} workers, {kills} kills, {seconds:.0f} s")
    print("statuses:", ", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    print(f"effects: {events['effects']}; writes that a kill left unknown: {events['unknown']}")
    for fault in ("duplicate", "unapproved", "lost receipt", "wrong effects", "wrong ending"):
        print(f"{fault}: {found[fault]}")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
