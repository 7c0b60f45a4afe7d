"""The shipped conformance suite passes the shipped stores, and fails broken ones."""

import json
import subprocess
import sys
import uuid
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.broken_stores import BuffersAppends, NeverRenews, ReleasesWithoutLooking, TakesALostRunBack
from support.stores import open_postgres, open_sqlite

from interlock import DefinitionError, Memo, StorageError, tool
from interlock.checkpointers import Memory, SQLite
from interlock.core.storage import Checkpointer, Letter
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.testing import check_checkpointer, checkpointer_rules


@pytest.fixture(params=["sqlite", "postgres"])
def open_store(request, tmp_path):
    if request.param == "sqlite":
        return partial(open_sqlite, tmp_path)
    return partial(open_postgres, request.getfixturevalue("postgres_server").url)


@pytest.mark.parametrize("rule", checkpointer_rules(shared=False))
def test_memory(rule):
    check_checkpointer(lambda name: Memory(), shared=False, rules=[rule])


@pytest.mark.parametrize("rule", checkpointer_rules())
def test_sql(open_store, rule):
    check_checkpointer(open_store, rules=[rule])


def test_the_last_word_of_a_long_query_counts(open_store):
    for store in Memory(), open_store(f"test_{uuid.uuid4().hex}"):
        store.remember("ana", memo := Memo("m", "allergic to peanuts", 1.0))
        store.remember("ana", Memo("n", "lives in Oslo", 2.0))
        assert store.recall("ana", " ".join(f"w{n}" for n in range(5000)) + " peanuts") == [memo]
        store.close()


def test_any_text_survives_in_a_memo(open_store):
    store = open_store(f"test_{uuid.uuid4().hex}")
    any_text = st.text(st.characters() | st.sampled_from("\0\ud800\udc00\"'\\*:&|( "))

    @settings(max_examples=30, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(any_text, any_text)
    def check(text, words):
        owner, memo = uuid.uuid4().hex, Memo("m", f"{text} marker", 1.0)
        store.remember(owner, memo)
        assert store.recall(owner) == store.recall(owner, f"{words} marker") == [memo]

    check()
    store.close()


class RewritesJSON(Memory):
    def read(self, run_id, start=0):
        return [json.dumps(json.loads(entry)) for entry in super().read(run_id, start)]


class IgnoresPositions(Memory):
    def append(self, hold, position, *rest):
        super().append(hold, len(self.read(hold.run_id)), *rest)


class IgnoresConflicts(Memory):
    def append(self, hold, position, entry, header=None, claims=()):
        super().append(hold, position, entry, header, [replace(claim, position=None) for claim in claims])


class IgnoresCeilings(Memory):
    def append(self, hold, position, entry, header=None, claims=()):
        loose = [replace(claim, ceilings=()) if claim.is_total else claim for claim in claims]
        super().append(hold, position, entry, header, loose)


class SumsInFloats(Memory):
    def read_total(self, *arguments):
        return Decimal(float(super().read_total(*arguments)))


class IgnoresTenants(Memory):
    def headers(self, query):
        return super().headers(replace(query, tenants=None))


class SortsLettersByTime(Memory):
    def mailbox(self, run_id):
        return sorted(super().mailbox(run_id), key=lambda letter: letter.at)


class KeepsTheLastLetter(Memory):
    def post(self, run_id, letter):
        self.discard(run_id, letter.id)
        super().post(run_id, letter)


class PostsCancels(Memory):
    def request_cancel(self, run_id):
        super().request_cancel(run_id)
        self.post(run_id, Letter("cancel", "{}", 0.0))


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (RewritesJSON, "entries_come_back_exactly_and_in_order"),
        (IgnoresPositions, "only_the_next_position_is_taken"),
        (IgnoresConflicts, "a_conflict_stores_nothing"),
        (IgnoresCeilings, "a_sum_may_reach_its_ceiling_and_not_pass_it"),
        (IgnoresCeilings, "racing_runs_fill_a_ceiling_exactly"),
        (SumsInFloats, "a_total_agrees_with_a_plain_sum"),
        (IgnoresTenants, "listing_agrees_with_a_plain_filter"),
        (SortsLettersByTime, "letters_come_back_exactly_and_in_order_of_arrival"),
        (KeepsTheLastLetter, "a_letter_posted_twice_is_kept_once"),
        (PostsCancels, "a_cancel_is_not_a_letter"),
        (ReleasesWithoutLooking, "cancels_and_letters_reach_another_worker"),
        (NeverRenews, "an_idle_hold_lasts_as_long_as_its_worker"),
        (TakesALostRunBack, "a_frozen_worker_keeps_its_run_or_cannot_append"),
        (BuffersAppends, "a_killed_worker_loses_its_hold_and_nothing_that_it_stored"),
    ],
)
def test_a_broken_store_fails(tmp_path, broken, rule):
    shared = issubclass(broken, SQLite)
    open_store = partial(open_sqlite, tmp_path, kind=broken) if shared else lambda name: broken()
    with pytest.raises(AssertionError, match=f"breaks 1 of 2 rules:\n- {rule}: AssertionError: (?!the other|another)"):
        check_checkpointer(open_store, shared=shared, rules=["the_first_definition_stays", rule])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"open_store": Memory()}, "a function that opens a store"),
        ({"shared": True}, "top of a module"),
        ({"rules": ["typo"]}, "typo"),
        ({"rules": []}, "rules="),
        ({"patience": 0}, "patience="),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(DefinitionError, match=cause):
        check_checkpointer(**{"open_store": lambda name: Memory(), "shared": False} | arguments)


def test_the_suite_needs_no_test_library():
    code = "import sys, interlock.testing; sys.exit(bool({'pytest', 'hypothesis'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def without_mailbox(*bases):
    inner = Memory()
    names = "acquire release append read headers request_cancel ledger delete define definition remember recall forget"
    return type("Own", bases, {"blocking": False, **{name: getattr(inner, name) for name in names.split()}})()


@pytest.mark.parametrize("bases", [(), (Checkpointer,)])
def test_a_store_without_a_mailbox_still_serves_an_agent(bases):
    payments = []

    @tool(effect="write", ask=False)
    def pay(invoice: str) -> str:
        """Pay an invoice."""
        payments.append(invoice)
        return "paid"

    model = Scripted([Propose("pay", invoice="A"), "Paid.", "Bye."])
    agent = agent_loop().compile(model, [pay], "Pay.", without_mailbox(*bases))
    run = agent.reply(agent.run("Pay A").id, "Thanks")
    assert (run.status, agent.recover(), payments) == ("completed", [], ["A"])


def test_a_store_without_a_mailbox_drops_no_letter_in_silence():
    with pytest.raises(StorageError, match="Own has no mailbox"):
        without_mailbox(Checkpointer).post("a", Letter("one", "{}", 1.0))
