"""A store's life with keys, from the command line."""

import csv
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.bank import Bank
from support.company import ANA, MAX, TENANT, company, fill

from interlock.checkpointers import Key, Memory, Sealed, SQLite
from interlock.hosts.cli import main

AGENT, KEY = "keyed_app:agent", ["--key", "store.key"]


def cli(*arguments, status=0, **env):
    done = CliRunner().invoke(main, arguments, env={"COLUMNS": "120", **env}, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.stdout if status != 2 else done.stderr


@pytest.fixture
def app(tmp_path, monkeypatch):
    """A filled store that has been given keys."""
    monkeypatch.chdir(tmp_path)
    app = SimpleNamespace(bank=Bank(), stateless=company(Bank(), Memory()), service=Key(Key.generate()))
    monkeypatch.setitem(sys.modules, "keyed_app", app)
    with closing(SQLite("runs.db")) as plain:
        fill(company(app.bank, plain))
    cli("keys", "new", "store.key")
    app.public_key = cli("keys", "give", "runs.db", *KEY).split()[-1]
    with closing(Sealed(SQLite("runs.db"), Key.from_file("store.key"))) as store:
        app.agent = company(app.bank, store)
        yield app


def test_an_auditor_checks_the_store_and_its_export_through_an_erasure_and_a_rotation(app):
    cli("keys", "head", "runs.db", *KEY, "-o", "head.json")
    assert cli("erase", AGENT, ANA.id, "--yes") == f"Nothing is held about {ANA.id} of no tenant.\n"
    assert cli("erase", AGENT, ANA.id, "--tenant", TENANT, "--yes").startswith("Erased 2 runs, 2 memos and ")
    Path("runs.jsonl").write_text(cli("export", AGENT))
    checks = ["--public-key", app.public_key, "--head", "head.json"]
    for source in "runs.db", "runs.jsonl":
        assert "2 runs erased on a principal's behalf" in cli("audit", source, *checks)
    cli("audit", "runs.jsonl", *checks, "--writes", "writes.csv")
    with open("writes.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert "max (scopes: finance) approved for finance" in row["approvers"]

    cli("keys", "rotate", "runs.db", *KEY, "--to", "keyed_app:service")
    assert "does not open the store" in cli("keys", "public", "runs.db", *KEY, status=2)
    Path("public.txt").write_text(cli("keys", "public", "runs.db", INTERLOCK_STORE_KEY="keyed_app:service"))
    cli("audit", "runs.db", "--public-key", "public.txt", "--head", "head.json")
    cli("audit", "runs.db", "--key", "keyed_app:service", "--writes", "writes.json")
    assert [each["run"] for each in json.loads(Path("writes.json").read_text())] == ["approved"]


def test_a_changed_store_fails_and_gets_no_head_and_no_list(app):
    with closing(sqlite3.connect("runs.db")) as db, db:
        db.execute("DELETE FROM interlock_entries WHERE run_id = 'small' AND position = 1")
    report = json.loads(cli("audit", "runs.db", *KEY, "--json", "--writes", "writes.csv", status=1))
    assert report["findings"] == ["The journal of run small has a length of 3, not 4."]
    assert "No head was signed" in cli("keys", "head", "runs.db", *KEY, "-o", "head.json", status=2)
    assert "changed without its key" in cli("show", AGENT, "small", status=2)
    assert not (Path("writes.csv").exists() or Path("head.json").exists())


def test_other_commands_work_on_it(app):
    approval = app.agent.get("half-approved").approvals[0].id
    cli("approve", AGENT, "half-approved", approval, "--as", MAX.id, "--scope", "finance", "--tenant", TENANT)
    assert app.bank.paid()[-1] == "5"
    assert "half-approved" in cli("runs", AGENT)
    cli("delete", AGENT, "approved", "--yes")
    draw = ["--store", "runs.db", "--run", "small", "-o", "run.mmd"]
    cli("draw", AGENT, *draw)
    assert "INTERLOCK_STORE_KEY" in cli("draw", "keyed_app:stateless", *draw, status=2)
    cli("draw", "keyed_app:stateless", *draw, INTERLOCK_STORE_KEY="store.key")
    assert "1 run deleted" in cli("audit", "runs.db", *KEY)


def test_mistakes_are_named_and_never_show_or_replace_a_key(app):
    key = Path("store.key").read_text()
    for message, arguments in {
        "may be the only key": ["keys", "new", "store.key"],
        "a key itself": ["keys", "public", "runs.db", "--key", key.strip()],
        "cannot be read": ["keys", "rotate", "runs.db", *KEY, "--to", "none.key"],
        "There is no file": ["keys", "give", "none.db", *KEY],
        "No head was signed": ["keys", "head", "runs.db", *KEY, "-o", "store.key"],
        "not a public key": ["audit", "runs.db", "--public-key", "store.key"],
        "needs the store's public key": ["audit", "runs.db"],
        "add --key": ["audit", "runs.db", "--public-key", app.public_key, "--writes", "writes.csv"],
        "neither a SQLite store nor": ["audit", "store.key", "--public-key", app.public_key],
        "Add --yes": ["erase", AGENT, "bob"],
    }.items():
        error = cli(*arguments, status=2)
        assert message in error
        assert key[-30:-1] not in error
    assert (Path("store.key").read_text(), Path("store.key").stat().st_mode & 0o777) == (key, 0o600)
