"""Play fresh histories for as long as is given, and print a short story for each promise that breaks: make hunt"""

import argparse
import itertools
import logging
import random
import sys
import time
from collections import defaultdict

from .histories import KINDS, play, shortest


def main():
    parser = argparse.ArgumentParser(prog="make hunt", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed; the rest count up")
    parser.add_argument("--histories", type=int, help="stop after so many")
    parser.add_argument("--world", action="append", choices=KINDS, help="by default, each in turn")
    names = sorted({name for kind in KINDS.values() for name in kind.promises})
    parser.add_argument("--promise", action="append", choices=names, metavar="NAME", help=", ".join(names))
    options = parser.parse_args()
    logging.getLogger("interlock").setLevel(logging.CRITICAL)
    print(f"Starting at seed {options.seed}.", flush=True)

    until, seeds, played = time.monotonic() + 60 * options.minutes, defaultdict(list), 0
    kinds = itertools.cycle(KINDS[name] for name in options.world or KINDS)
    for seed, kind in itertools.islice(zip(itertools.count(options.seed), kinds), options.histories):
        history, played = play(seed, options.promise, kind=kind), played + 1
        if history.broken:
            (found := seeds[f"{history.broken.promise}, in {kind.name}"]).append(seed)
            if len(found) == 1:
                print(f"\n{shortest(history).report()}", flush=True)
        if time.monotonic() > until:
            break
    print(f"\n{sum(map(len, seeds.values()))} of {played} histories broke a promise.")
    for promise, found in seeds.items():
        print(f"{promise}: {len(found)}, such as seeds {', '.join(map(str, found[:10]))}")
    sys.exit(bool(seeds))


main()
