"""Checking the lines of an export, which `checkpointers/sealed/exporting.py` describes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from ..checkpointers import WrongKey
from ..checkpointers.sealed.exporting import within, without_signature
from ..checkpointers.sealed.rows import run_name
from ..core.errors import DefinitionError
from . import heads
from .report import NOT_THIS_KEY, Erasure, Report
from .writes import writes_of

_NOT_SIGNED = "This is neither a SQLite store nor the export of a store that has keys: no line of it has a signature."
_EMPTY = "The export is empty, so it cannot show whether runs were removed. If the agent has no runs, audit the store."
_AS_WRITTEN = "Or the export was reformatted: each line is signed exactly as it was written."


def audit_export(lines: Iterable[str], public_key: str, head: str | None) -> Report:
    report, writes = Report(), []
    proofs: dict[str, Mapping[str, Any]] = {}
    last: Mapping[str, Any] = {"line": 0}
    claims_a_signature, forged = False, 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        claims_a_signature |= '"signature"' in line
        if not (text := without_signature(line.rstrip("\r\n"), public_key, "export")):
            report.findings.append(f"Line {number} was edited or added.")
            forged += 1
            continue
        record = json.loads(text)
        proof = record["proof"]
        if proof["export"] != last.get("export", proof["export"]):
            report.findings.append(f"Line {number} is not of the same export as the line before it.")
        elif not 0 < proof["line"] - last["line"] <= 1 + forged:
            report.findings.append(f"Lines were removed, repeated or moved before line {number}.")
        last, forged = proof, 0
        for run in within(record):
            if (name := run_name(run["id"])) not in proofs:  # a fork holds its source's sub-agents too
                proofs[name] = proof["runs"][run["id"]]
                report.entries += len(run["journal"])
                writes += writes_of(run["id"], run["journal"], run["definitions"].get)
    if not (proofs or forged):
        raise DefinitionError(_EMPTY)
    if not proofs:
        raise WrongKey(f"{NOT_THIS_KEY} {_AS_WRITTEN}") if claims_a_signature else DefinitionError(_NOT_SIGNED)
    report.runs, report.writes = len(proofs), writes
    if not (end := last.get("end")):
        report.findings.append("The export does not end with its last line.")
        return report
    report.erasures = [Erasure.of(name, *erased) for name, erased in end["erased"].items()]
    if head is not None:
        _compare(report, head, proofs, end)
    return report


def _compare(report: Report, text: str, proofs: Mapping[str, Mapping[str, Any]], end: Mapping[str, Any]) -> None:
    if end["status"] is not None:
        raise DefinitionError("An export of one status cannot show which runs were removed. Export them all.")
    if not (head := heads.read(text, end["public_keys"])):
        report.findings.append(heads.UNSIGNED)
        return
    report.head = head.at
    for name, mark in head.marks.items():
        if name in proofs:
            loss = heads.lost(name, mark, proofs[name]["erasures"], dict(enumerate(proofs[name]["links"])))
        elif mark.agent == end["agent"]:
            loss = heads.lost(name, mark, end["erased"].get(name, [0])[0], {})
        else:
            continue
        report.findings += [loss] if loss else []
