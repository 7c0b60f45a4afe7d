"""Random changes to a signed store's tables: python benchmarks/tampering.py [--changes N] [--postgres] [--plain]

After each change the store is audited with the public key alone, and a new worker tries for every payment that the
store must refuse. The exit status is 1 if a change is missed or causes a write.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from interlock.checkpointers import Key

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import running_postgres
from support.tampering import Database, trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--plain", action="store_true", help="see what such changes do to a store with no keys")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        place = stack.enter_context(running_postgres()).url if options.postgres else folder / "runs.db"
        key = None if options.plain else Key(Key.generate())
        counts, missed = trials(Database(place), key, options.changes, options.seed)
    for name, count in sorted(counts.items()):
        print(f"{name.replace('_', ' ')}: {count}")
    if key:
        print(f"missed by the audit: {len(missed)}", *missed, sep="\n")
    sys.exit(bool(key and (missed or counts["caused a write"])))


if __name__ == "__main__":
    main()
