"""The rules for memos."""

from ...core.storage import Memo
from .case import ODD_ID, Case, expect

_ODD_TEXTS = ("", "\0", "\ud800 \udc00", "\"'\\", "*:&|( !x <->", 'NOT "a" AND terms:', "%_", "😀\r\n", ODD_ID)


def memos_are_found_by_their_words_best_first(case: Case) -> None:
    store = case.open()
    for n, text in enumerate(["Likes GREEN tea at the café", "green car", "lives in Oslo", "住在东京"]):
        store.remember("ana", Memo(str(n), text, float(n)))
    for words, limit, wanted in (
        (None, None, "3210"),
        (None, 1, "3"),
        ("东京天气", None, "3"),
        ("green tea?", None, "01"),
        ("green tea", 1, "0"),
        ("CAFE", None, "0"),
        ('NOT "oslo" * AND terms: (!x <-> \0', None, "2"),
        ("", None, ""),
        ("?!", None, ""),
        ("gre*", None, ""),
    ):
        found = [memo.id for memo in store.recall("ana", words, limit)]
        expect(f"the ids for {words!r} with the limit {limit}", found, list(wanted))


def memos_are_replaced_and_forgotten(case: Case) -> None:
    store, bike, theirs = case.open(), Memo("1", "red bike", 2.0), Memo("1", "green car", 9.0)
    for memo_id in "123":
        store.remember("ana", Memo(memo_id, f"car{memo_id} green", 1.0))
    store.remember("bob", theirs)
    store.remember("ana", bike)
    expect("searches for old and new text", (store.recall("ana", "car1"), store.recall("ana", "bike")), ([], [bike]))
    counts = [store.forget("ana", "1"), store.forget("ana", "1"), store.forget("ana")]
    expect("the counts from forgetting one, the same again, and all", counts, [1, 0, 2])
    expect("what is left to list and to find", (store.recall("ana"), store.recall("ana", "green")), ([], []))
    expect("another owner's memos", store.recall("bob", "green"), [theirs])


def any_text_survives_and_stays_with_its_owner(case: Case) -> None:
    store = case.open()
    for n, text in enumerate(_ODD_TEXTS):
        owner, memo = f"owner{n}", Memo("m", f"{text} marker", 1.0)
        store.remember(owner, memo)
        expect("the owner's memos", store.recall(owner), [memo])
        expect(f"a search with {text!r}", store.recall(owner, memo.text), [memo])
        for other in (f"{owner} ", owner.upper(), "%"):
            expect(f"the memos of {other!r}", (store.recall(other), store.recall(other, memo.text)), ([], []))


def a_very_long_memo_and_query_work(case: Case) -> None:
    store, memo = case.open(), Memo("m", " ".join(f"w{n}" for n in range(60_000)), 1.0)
    store.remember("ana", memo)
    expect("the memos found", store.recall("ana", memo.text), [memo])


RULES = (
    memos_are_found_by_their_words_best_first,
    memos_are_replaced_and_forgotten,
    any_text_survives_and_stays_with_its_owner,
    a_very_long_memo_and_query_work,
)
