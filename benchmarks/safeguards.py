"""Break each safeguard in a copy of the source, and see the stateful test fail: python benchmarks/safeguards.py [WORD]

It plays the test's own seeds, and stops at the first broken promise without cutting its story down.
The exit status is 1 if the test passes with any of them broken, or fails with none.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PLAY = """
import logging, os
from stateful.histories import play

logging.getLogger("interlock").setLevel(logging.CRITICAL)
for seed in range(200):
    if broken := play(seed).broken:
        print(f"{broken.promise}, at seed {seed}", flush=True)
        break
os._exit(0)  # a broken runtime may have left a thread waiting
"""
WRITES, JUDGING = "core/calls/writes.py", "core/calls/judging.py"
LEDGERS, REPEATS, TOTALS = "core/calls/ledgers.py", "core/calls/repeats.py", "core/calls/totals.py"
APPROVALS, ANSWERS = "core/calls/approvals.py", "core/commands/approvals.py"


class Edit(NamedTuple):
    """In the file at `path`, `new` replaces `old`, which must be there exactly once."""

    path: str
    old: str
    new: str

    def applies(self, root: Path = ROOT) -> bool:
        file = root / self.path
        return file.is_file() and file.read_text().count(self.old) == 1


# A safeguard that is enforced in two places takes two edits.
SAFEGUARDS = {
    # Writes whose outcome is unknown
    "an intent with no result is unknown": [Edit("core/calls/fold.py", "unknown + is_write,", "unknown,")],
    "only Retryable and Terminal are refusals": [
        Edit(WRITES, "except (Retryable, Terminal) as error:", "except (Retryable, Terminal, OSError) as error:")
    ],
    "a refused resend leaves the write unknown": [
        Edit(
            WRITES,
            "yield AttemptRefused(record.id, described(error))  #",
            "yield Commit(refusal(state, record, error, 0), ledgers.releases(state, record)); return  #",
        )
    ],
    "only an idempotent write is simply resent": [Edit(WRITES, "if tool.idempotent:", "if True:")],
    "a missing receipt needs settles_within": [
        Edit(
            WRITES,
            "tool.settles_within is None:\n            return False",
            "tool.settles_within is None:\n            return absent",
        )
    ],
    "the settling time is waited out": [Edit(WRITES, "sleep(state, tool.settles_within)", "sleep(state, 0)")],
    "the settling time needs no other worker's clock": [
        Edit(
            WRITES,
            "sleep(state, tool.settles_within)",
            "sleep(state, max(0, waited_out.at + tool.settles_within - state.now))",
        )
    ],
    "no resend while the function still runs": [Edit(WRITES, "elif not record.attempts.lost.running:", "elif True:")],
    "a running write cannot be called off": [
        Edit("core/commands/reconciling.py", "not self.happened and (job :=", "False and (job :=")
    ],
    "a second receipt is not silently dropped": [
        Edit("core/commands/reconciling.py", "or not (is_theirs or (who is None and agrees)):", ":")
    ],
    "every attempt has the same key": [
        Edit(
            "core/calls/state.py",
            "ToolContext(self.key(call_id),",
            "ToolContext(self.key(call_id) + '+' * (self.calls.records[call_id].attempts.made - 1 if call_id else 0),",
        )
    ],
    "a resend is authorized again": [Edit(WRITES, " or not (yield from may_resend(state, record)):", ":")],
    "an unknown write outranks any other ending": [
        Edit("core/runtime/runner.py", "stop = stops.unknown_write(stop.node)", "pass")
    ],
    # Repeats and totals
    "a known identity asks a person": [Edit(JUDGING, "if repeat_keys else []", "if False else []")],
    "a reworded write is a repeat": [Edit(REPEATS, "state.likeness(record).essence", "derived.parsed.canonical")],
    "a respelled key is the same key": [
        Edit(REPEATS, "folded(derived.parsed.canonical.get(name))", "derived.parsed.canonical.get(name)")
    ],
    "key= reaches across runs": [
        Edit(REPEATS, "digest(state.principal.tenant, record.tool, values)", "digest(state.id, record.tool, values)")
    ],
    "a claim is stored only if its ledger has not grown": [
        Edit(LEDGERS, "record.judgement.ledger_lengths.get(key)", "None")
    ],
    "a total counts earlier writes": [Edit(TOTALS, "UPWARD.add(sent, ahead)", "ahead")],
    "a claim is stored only within its ceilings": [Edit(TOTALS, "tuple(judgement.ceilings.get(row.key, ()))", "()")],
    "a total counts a sub-agent's tool of the same name": [
        Edit(TOTALS, "state.lineage[0].agent.namesakes.get(record.tool, ())", "[own]")
    ],
    "a total ignores the application's decimal precision": [Edit(TOTALS, "UPWARD.add(sent, ahead)", "sent + ahead")],
    "a negative amount is denied": [Edit("guards/conditions/above.py", "if amount < 0:", "if False:")],
    # Approvals
    "an approval covers only the repeats it showed": [
        Edit(APPROVALS, "for each in need.earlier} <=", "for each in ()} <=")
    ],
    "an approval is bound to the tool": [Edit(APPROVALS, ".canonical, tool)", ".canonical)")],
    "an approval is bound to the arguments of a partial": [
        Edit("core/fingerprint/copying.py", "self._all(value.keywords.items(), fixed=True)", "sorted(value.keywords)")
    ],
    "an approval expires": [Edit("core/calls/record.py", "return self.request.expires +", "return 1e18 +")],
    "a grant expires too": [
        Edit("core/calls/record.py", "start = first if self.answer", "start = 1e18 if self.answer")
    ],
    "nobody approves their own call": [Edit("core/runs/access.py", "by.id != principal.id and ", "")],
    "two approvals take two people": [
        Edit(ANSWERS, "if self.by.id in record.granted_by or", "if False and"),
        Edit(APPROVALS, "record.granted_by.count(approval.answer.by) > 1", "False"),
    ],
    "whoever was asked must still answer": [Edit(JUDGING, "_keep_those_asked(state, record, tool, needs)", "pass")],
    "a denial is no grant": [
        Edit(ANSWERS, "self._answer(state, False,", "self._answer(state, True,"),
        Edit(ANSWERS, "*refusals.of_exact_call(state, record), ", ""),
    ],
    "a smaller call does not undercut a denial": [
        Edit("core/calls/refusals.py", 'scopes.append(note["scope"])', "pass")
    ],
    "a withdrawn scope stops working": [
        Edit("core/commands/dispatch.py", "if (by := command.by) and by.id", "if (by := None) and by.id")
    ],
    "a fact comes back as it was put": [Edit("core/data/values.py", "(str, Decimal),", "(str, str),")],
    # Workers, cancels and shared stores
    "a stale worker's append is refused": [
        Edit("checkpointers/memory.py", "raise _rules.lost(hold)\n            length =", "return\n            length =")
    ],
    "no write begins after a cancel": [
        Edit(WRITES, "if (yield IsCancelled()):\n        yield Commit(", "if False:\n        yield Commit(")
    ],
    "no write is resent after a cancel": [
        Edit(WRITES, "if (yield IsCancelled()) or not", "if not"),
        Edit(
            WRITES,
            "if (yield IsCancelled()):\n            yield AttemptRefused(",
            "if False:\n            yield AttemptRefused(",
        ),
    ],
    "an unnamed agent keeps to a run's stricter policy": [
        Edit("core/runtime/changes.py", "if state.parent or agent.is_named or", "if True or")
    ],
    "an unnamed agent prunes only its own runs": [Edit("core/upkeep.py", "yield from check_began_here(state)", "pass")],
    # What a run says, and to whom
    "a failed write shows in the ending": [
        Edit("core/calls/undone.py", 'if each.kind != "made"]', 'if each.kind == "denied"]')
    ],
    "a half-done run goes to staff": [
        Edit(
            "core/calls/undone.py", 'return {"made", "failed"} <= {each.kind for each in self.outcomes}', "return False"
        )
    ],
    "a read is never answered from an earlier result": [
        Edit(
            JUDGING,
            "        state.parsed(record)\n        if tool.effect",
            "        done = [it for it in state.calls.records.values() if it.succeeded]\n"
            "        last = [it for it in done if repeats.same(state, it, record)]\n"
            '        if tool.effect == "read" and len(last) > 2:\n'
            '            return CallFinished(record.id, "replayed", last[-1].result.value, last[-1].result.redacted)\n'
            "        state.parsed(record)\n        if tool.effect",
        )
    ],
    "a second confirmation keeps its text": [
        Edit(
            "core/commands/conversation.py",
            "return known",
            "return known or bool(self.confirms and state.calls.approvals.get(self.confirms) "
            "and state.calls.approvals[self.confirms].answer)",
        )
    ],
    "only an approver sees another customer's write": [
        Edit("core/runs/viewing.py", "if write and (sees_all or is_own):", "if write:")
    ],
    "LangGraph checks the caller before it streams": [
        Edit("hosts/langgraph/invocation.py", "self._check_access(runner.state)", "pass")
    ],
    "redact= covers a tool's error": [
        Edit("core/calls/results.py", "state.agent.redacted_error(record.tool, failed)", "failed")
    ],
    "redact= covers a stream's results": [
        Edit("core/streaming.py", "replace(report_of(record), result=record.shown)", "report_of(record)")
    ],
}


def failure(*edits: Edit) -> str | None:
    """The first promise that the test finds broken in the source with these edits, or None if it passes."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "interlock")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "diagrams", "docs"))
        for edit in edits:
            if not edit.applies(copy):
                sys.exit(f"{edit.path} no longer holds {edit.old!r} exactly once. Bring this script up to date.")
            file = copy / edit.path
            file.write_text(file.read_text().replace(edit.old, edit.new))
        paths = {"PYTHONPATH": os.pathsep.join([folder, str(copy / "tests")])}
        done = subprocess.run(
            [sys.executable, "-c", PLAY], cwd=folder, env=os.environ | paths, capture_output=True, text=True
        )
    # Only a promise counts: an edit that merely crashes the runtime would show nothing.
    if done.returncode:
        sys.exit(f"The test broke, and not on a promise:\n{done.stderr[-3000:]}")
    return done.stdout.strip() or None


def main() -> None:
    if found := failure():
        sys.exit(f"The test fails with nothing broken: {found}")
    chosen = {name: edits for name, edits in SAFEGUARDS.items() if " ".join(sys.argv[1:]) in name}
    missed = 0
    print("| safeguard broken | promise that the test finds broken |\n|---|---|")
    for name, edits in chosen.items():
        found = failure(*edits)
        missed += found is None
        print(f"| {name} | {found or '**none**'} |", flush=True)
    print(f"\n{len(chosen) - missed} of {len(chosen)} caught")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
