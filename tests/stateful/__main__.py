"""Play fresh histories for as long as is given, and print a short story for each promise that breaks: make hunt"""

import argparse
import itertools
import logging
import random
import sys
import time
from collections import defaultdict

from .histories import play, shortest
from .promises import PROMISES


def main():
    parser = argparse.ArgumentParser(prog="make hunt", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed; the rest count up")
    parser.add_argument("--histories", type=int, help="stop after so many")
    parser.add_argument("--promise", action="append", choices=PROMISES, metavar="NAME", help=", ".join(PROMISES))
    options = parser.parse_args()
    logging.getLogger("interlock").setLevel(logging.CRITICAL)
    print(f"Starting at seed {options.seed}.", flush=True)

    until, seeds, played = time.monotonic() + 60 * options.minutes, defaultdict(list), 0
    for seed in itertools.islice(itertools.count(options.seed), options.histories):
        history, played = play(seed, options.promise or PROMISES), played + 1
        if history.broken:
            seeds[history.broken.promise].append(seed)
            if len(seeds[history.broken.promise]) == 1:
                print(f"\n{shortest(history).report()}", flush=True)
        if time.monotonic() > until:
            break
    print(f"\n{sum(map(len, seeds.values()))} of {played} histories broke a promise.")
    for promise, found in seeds.items():
        print(f"{promise}: {len(found)}, such as seeds {', '.join(map(str, found[:10]))}")
    sys.exit(bool(seeds))


main()
