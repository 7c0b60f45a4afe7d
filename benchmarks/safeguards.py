"""Break each safeguard in a copy of the source, and see the stateful test fail: python benchmarks/safeguards.py [WORD]

The exit status is 1 if the test passes with any of them broken, or fails with none.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WRITES, JUDGING = "nodes/_writes.py", "nodes/_judging.py"

# Each is a promise, and the edit that breaks it: a file, some text in it, and what replaces that.
SAFEGUARDS = {
    "an intent with no result is unknown": ("core/fold.py", "record.doubts += 1", "record.doubts += 0"),
    "only Retryable and Terminal are refusals": (
        WRITES,
        "except (Retryable, Terminal) as error:",
        "except (Retryable, Terminal, OSError) as error:",
    ),
    "a refused resend leaves the write unknown": ("core/fold.py", "record.doubts - 1,", "0,"),
    "only an idempotent write is simply resent": (WRITES, "if tool.idempotent:", "if True:"),
    "a missing receipt needs settles_within": (
        WRITES,
        "if not absent or tool.settles_within is None:\n            return False",
        "if not absent or tool.settles_within is None:\n            return absent",
    ),
    "the settling time is waited out": (WRITES, "record.lost.at + tool.settles_within", "record.lost.at"),
    "no resend while the function still runs": (WRITES, "elif not record.lost.running:", "elif True:"),
    "a running write cannot be called off": (
        "core/commands/reconciling.py",
        "not happened and (job :=",
        "False and (job :=",
    ),
    "every attempt has the same key": (
        "core/state.py",
        "return ToolContext(self.key(call_id),",
        "return ToolContext(self.key(call_id) + str(getattr(self.records.get(call_id), 'attempts', 1) - 1 or ''),",
    ),
    "a resend is authorized again": (WRITES, "if not (yield from may_resend(state, record)):", "if False:"),
    "a known identity asks a person": (JUDGING, "if earlier or (", "if ("),
    "key= reaches across runs": ("core/ledgers.py", "if tool.key:", "if False:"),
    "a claim is stored only if its ledger has not grown": (
        "core/ledgers.py",
        "(record.positions or {}).get(key)",
        "None",
    ),
    "a total counts earlier writes": ("core/ledgers.py", "+ sign * amount", "+ 0"),
    "an approval covers only the repeats it showed": (
        JUDGING,
        "for each in need.earlier} <=",
        "for each in ()} <=",
    ),
    "an approval is bound to the tool": ("core/state.py", ", self.tool(record).fingerprint)", ")"),
    "an approval expires": ("core/state.py", "return self.request.expires +", "return 1e18 +"),
    "nobody approves their own call": ("core/access.py", "by.id != principal.id and ", ""),
    "a denial is no grant": (
        "core/commands/approvals.py",
        "ApprovalAnswered(approval_id, granted,",
        "ApprovalAnswered(approval_id, True,",
    ),
    "a stale worker's append is refused": (
        "checkpointers/memory.py",
        "raise _rules.lost(hold)\n            length =",
        "return\n            length =",
    ),
    "no write begins after a cancel": (WRITES, "if (yield Current()).cancelled:", "if False:"),
    "an unknown write outranks any other ending": ("core/runner.py", "stop = stops.in_doubt(stop.node)", "pass"),
}


def failure(edit=None):
    """What the test says of the source with this edit, or None if it passes."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "interlock")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "diagrams", "docs"))
        if edit:
            path, old, new = copy / edit[0], *edit[1:]
            if (source := path.read_text()).count(old) != 1:
                sys.exit(f"{edit[0]} no longer holds {old!r} exactly once. Bring this script up to date.")
            path.write_text(source.replace(old, new))
        command = [sys.executable, "-m", "pytest", "-qx", "--tb=short", "tests/test_stateful.py"]
        done = subprocess.run(
            command, cwd=copy, env=os.environ | {"PYTHONPATH": folder}, capture_output=True, text=True
        )
    if not done.returncode:
        return None
    # Only an invariant counts: an edit that merely crashes the runtime would show nothing.
    if not (found := re.search(r"AssertionError: (?:\[')?([^:\n]+)", done.stdout)):
        sys.exit(f"The test broke, and not on an invariant:\n{done.stdout[-3000:]}")
    return found[1]


def main():
    if found := failure():
        sys.exit(f"The test fails with nothing broken: {found}")
    chosen = {name: edit for name, edit in SAFEGUARDS.items() if " ".join(sys.argv[1:]) in name}
    missed = 0
    print("| safeguard broken | the test reports |\n|---|---|")
    for name, edit in chosen.items():
        found = failure(edit)
        missed += found is None
        print(f"| {name} | {found or '**nothing**'} |", flush=True)
    print(f"\n{len(chosen) - missed} of {len(chosen)} caught")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
