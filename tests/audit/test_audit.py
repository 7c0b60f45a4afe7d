"""Audits of a store and of its export, heads, and the list of writes."""

import csv
import io
import json
import re
from dataclasses import replace
from typing import Literal

import pytest
from support.bank import Bank, lands_then
from support.company import ANA, BOB, LEE, MAX, SECRETS, company, grant, say
from support.writes import build

from interlock import DefinitionError, Edge, State, Step, StorageError, Task, ToolContext
from interlock.audit import as_csv, audit, signed_head
from interlock.checkpointers import SQLite, Tampered, WrongKey
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.nodes import perform

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_the_public_key_checks_a_store_and_reads_nothing(agent, database, store):
    public_key, before = store.public_key, database.read()
    report = audit(database.open(), public_key)
    assert (report.findings, report.runs, report.writes) == ([], 10, None)
    assert [(each.cause, each.rows) for each in report.erasures] == [("erased", 4)]
    assert database.read() == before
    with pytest.raises(WrongKey):
        audit(database.open(), public_key[:-8] + "0" * 8)


def test_an_audit_makes_no_store_and_passes_no_plain_one(database, bank):
    public_key = "interlock-public-" + "1" * 64
    database.sql("CREATE TABLE other (number INTEGER)")
    with pytest.raises(StorageError, match=r"nothing to audit|another program's"):
        audit(database.open(), public_key)
    assert list(database.read()) == ["other"]
    if database.is_postgres:
        (agent := company(bank, database.open())).run(say("pay", 1, 1), principal=ANA)
        with pytest.raises(StorageError, match="has no keys"):
            audit(database.open(), public_key)
        with pytest.raises(DefinitionError, match="no line of it has a signature"):
            audit(agent.export(), public_key)


def test_a_rollback_is_seen_only_with_the_head(agent, database, store):
    backup, first = database.read(), signed_head(store)
    grant(agent, agent.get("half-approved"), MAX)
    agent.run(say("pay", 20, 1), "later", ANA)
    head = signed_head(store, after=first)
    database.write(backup)
    assert audit(store).ok
    assert audit(store, head=first).ok
    for source in store.database, list(agent.export()):
        findings = audit(source, store.public_key, head).findings
        assert "The head has run later, which was removed." in findings
        assert any(re.search(r"run half-approved at a length of \d, which was cut to 3", each) for each in findings)
    with pytest.raises(Tampered, match="No head was signed"):
        signed_head(store, after=head)
    grant(agent, agent.get("half-approved"), MAX)
    assert "The history of run half-approved is not the one in the head." in audit(store, head=head).findings


@on_sqlite
def test_a_lifted_hold_a_forgotten_memo_and_an_erasure_cannot_be_undone(agent, database, store):
    for act in lambda: agent.lift(agent.holds()[0].id, LEE), lambda: agent.forget(BOB), lambda: agent.erase(ANA):
        backup = database.read()
        act()
        head = signed_head(store)
        database.write(backup)
        assert not audit(store, head=head).ok


@on_sqlite
def test_an_edited_head_fails(agent, store):
    head = signed_head(store).replace('"small"', '"smell"')
    for source in store, agent.export():
        assert "The head was edited" in audit(source, store.public_key, head).findings[0]


@on_sqlite
def test_a_formatted_head_and_blank_lines_in_an_export_are_no_finding(agent, store):
    head = json.dumps(dict(reversed(json.loads(signed_head(store)).items())), indent=2)
    report = audit([*agent.export(), "\r\n", ""], store.public_key, head)
    assert (report.findings, report.head) == ([], json.loads(head)["at"])


@on_sqlite
@pytest.mark.parametrize("lines", [[], ["\n"]])
def test_an_empty_export_is_no_all_clear(agent, store, lines):
    with pytest.raises(DefinitionError, match="export is empty"):
        audit(lines, store.public_key)


def test_any_change_to_an_export_is_found(agent, store):
    lines, again, public_key = list(agent.export()), list(agent.export()), store.public_key
    assert audit(lines, public_key, signed_head(store)).findings == []
    changed = [[*lines[:n], *lines[n + 1 :]] for n in range(len(lines))]
    changed += [[*lines[:n], again[n], *lines[n + 1 :]] for n in range(len(lines))]
    changed += [lines[::-1], [*lines, lines[0]], [*lines, "{}"], [it.replace(LEE.id, "eve") for it in lines]]
    assert [each for each in changed if audit(each, public_key).ok] == []
    with pytest.raises(DefinitionError, match="one status"):
        audit(agent.export("completed"), public_key, signed_head(store))


def test_each_write_is_listed_with_its_rules_approvers_and_receipt(agent, bank, store):
    agent.fork("approved", 2, "fork")
    writes = audit(store).writes
    assert audit(agent.export(), store.public_key).writes == writes
    assert {each.run: each.idempotency_key for each in writes} == {
        "small": bank.requests[0],
        "approved": bank.requests[1],
    }
    write = next(each for each in writes if each.run == "approved")
    assert (write.principal, write.tool, write.arguments["amount"], write.outcome) == ("bob", "pay", 500, "ok")
    assert write.rules == [
        "needs the pay scope",
        "requires that the amount is more than 0",
        "asks 2 people with the finance scope when the total amount for this user is more than 100",
    ]
    assert [(each.by, each.scopes, each.asked) for each in write.approvers] == [
        (LEE.id, ["approve", "finance", "hold"], "finance"),
        ("max", ["finance"], "finance"),
    ]
    assert write.receipt == {"receipt": 2, "code": SECRETS["receipt"]}


@on_sqlite
def test_edits_unknown_writes_and_sub_agents_are_listed(store):
    child = company(Bank(lands_then(TimeoutError())), store)
    parent = build([child.as_tool("billing", "Pays.")], [Propose("billing", task=say("pay", 1, 500)), "Done."], store)
    run = parent.run("Pay", "top", ANA)
    edited = {**run.approvals[0].arguments, "amount": 400}
    run = parent.approve(run.id, run.approvals[0].id, LEE, arguments=edited)
    run = grant(parent, run, MAX)
    (write,) = [
        each for each in audit(parent.export(), store.public_key, signed_head(store)).writes if each.tool == "pay"
    ]
    assert (write.agent, write.arguments["amount"], write.outcome) == ("billing", 400, "unknown")
    assert {(each.by, each.edited) for each in write.approvers} >= {(LEE.id, True), ("max", False)}
    parent.reconcile(run.id, run.unsettled[0].id, True, LEE, {"receipt": 1})
    (write,) = [each for each in audit(store).writes if each.tool == "pay"]
    assert (write.outcome, write.receipt, write.settled_by) == ("ok", {"receipt": 1}, LEE.id)


@on_sqlite
def test_a_nodes_own_write_is_listed(store, bank):
    def fee(ctx: ToolContext):
        return bank.pay(ctx.idempotency_key, "fee")

    def charge(state: State) -> Task[Step[Literal["charged"]]]:
        yield from perform(state, fee, effect="write")
        return Step("charged")

    graph = agent_loop().insert(charge, before="decide_stop", edges=[Edge("charge", "charged", "decide_stop")])
    graph.compile(Scripted(["Done."]), [], "", store).run("Hello")
    listed = [(each.tool, each.outcome, each.receipt, each.idempotency_key) for each in audit(store).writes]
    assert listed == [("fee", "ok", {"receipt": 1}, *bank.requests)]


@on_sqlite
def test_cells_stay_text_in_a_spreadsheet(agent, store):
    write = audit(store).writes[0]
    risky = ["=1+1", "+1", "-1", "@SUM(1)", "\t=1", " =1", "＝1", "0012", "1e5", "TRUE", "mar-1", "4111111111111111"]  # noqa: RUF001
    writes = [replace(write, principal=each) for each in [*risky, "ana", "a\n=1", "a;=1"]]
    rows = list(csv.DictReader(io.StringIO(as_csv(writes))))
    assert all(row["principal"].startswith("'") for row in rows[: len(risky)])
    assert [row["principal"] for row in rows[len(risky) :]] == ["ana", "a⟨U+000A⟩=1", "a;'=1"]
    assert json.loads(rows[0]["arguments"]) == write.arguments
    (row,) = csv.DictReader(io.StringIO(as_csv([replace(write, receipt="=" * 40_000)])))
    assert len(row["receipt"]) < 32_767


def test_bad_arguments_are_named(tmp_path):
    store, public_key = SQLite(tmp_path / "runs.db"), "interlock-public-" + "1" * 64
    for act, message in [
        (lambda: audit(store), "needs the store's public key"),
        (lambda: audit(store, "secret"), "not a public key"),
        (lambda: audit("runs.db", public_key), "not a str"),
        (lambda: audit(store, public_key, tmp_path), "text of a head"),
        (lambda: signed_head(store), "Sealed"),
    ]:
        with pytest.raises(DefinitionError, match=message):
            act()
