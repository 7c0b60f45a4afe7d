"""The rules for what reaches a run without its lock: cancels and letters."""

import threading
from concurrent.futures import ThreadPoolExecutor

from ...core.errors import RunBusy
from ...core.storage import Checkpointer, Letter, Query
from .case import ODD_ID, Case, delete, expect, header, put

LETTER = Letter("one", "{}", 1.0)


def a_cancel_reaches_the_holder_and_stays_until_the_run_is_deleted(case: Case) -> None:
    store = case.open()
    idle, busy, other = (case.acquire(store, run_id) for run_id in "abc")
    store.request_cancel("b")
    store.request_cancel("b")
    store.append(busy, 0, "1", header("b"))
    expect("`cancelled` after an append", busy.cancelled, True)
    store.request_cancel("a")
    case.eventually(lambda: idle.cancelled, "a hold that appends nothing learns of a cancel")
    expect("another run's `cancelled`", other.cancelled, False)
    store.release(busy)
    busy = case.acquire(store, "b")
    expect("`cancelled` at the next acquire", busy.cancelled, True)
    store.delete(busy)
    store.release(busy)
    expect("`cancelled` after a delete", case.acquire(store, "b").cancelled, False)


def letters_come_back_exactly_and_in_order_of_arrival(case: Case) -> None:
    store = case.open()
    texts = {"z": '{"b": 1e22,  "a": "\\u0000\\ud800 退款"}', ODD_ID: f'"{"x" * 20_000_000}"', "a": "3", "A": "4"}
    letters = [Letter(letter_id, text, 1e9 - n / 3) for n, (letter_id, text) in enumerate(texts.items())]
    for letter in letters:
        store.post(ODD_ID, letter)
    store.post("", LETTER)
    expect("the letters of a run that does not exist yet", store.mailbox(ODD_ID), letters)
    expect("the letters under the empty run id", store.mailbox(""), [LETTER])
    expect("the letters of another run", store.mailbox("other"), [])


def a_letter_posted_twice_is_kept_once(case: Case) -> None:
    store, later = case.open(), Letter("two", "2", 2.0)
    for letter in (LETTER, later, Letter(LETTER.id, '"changed"', 3.0)):
        store.post("a", letter)
    expect("the letters", store.mailbox("a"), [LETTER, later])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.post("b", Letter(str(n // 4), str(n), 1.0)), range(40)))
    expect("the ids that threads posted", sorted(letter.id for letter in store.mailbox("b")), list("0123456789"))


def a_discard_erases_one_letter_and_a_delete_all(case: Case) -> None:
    store, later = case.open(), Letter("two", "2", 2.0)
    for run_id in "ab":
        store.post(run_id, LETTER)
        store.post(run_id, later)
    for letter_id in (LETTER.id, LETTER.id, "unknown"):
        store.discard("a", letter_id)
    expect("the letters after a discard", store.mailbox("a"), [later])
    store.post("a", LETTER)
    expect("the letters after a discarded one is posted again", store.mailbox("a"), [later, LETTER])
    delete(store, "a")
    expect("the letters of a deleted run", store.mailbox("a"), [])
    expect("the letters of another run", store.mailbox("b"), [LETTER, later])


def a_hold_knows_whether_its_run_has_mail(case: Case) -> None:
    store = case.open()
    store.post("a", LETTER)
    hold, other = case.acquire(store, "a"), case.acquire(store, "b")
    expect("`has_mail` at acquire, with and without a letter", (hold.has_mail, other.has_mail), (True, False))
    store.discard("a", LETTER.id)
    store.append(hold, 0, "1")
    expect("`has_mail` after a discard and an append", hold.has_mail, False)
    store.post("a", LETTER)
    store.append(hold, 1, "2")
    expect("`has_mail` after a post and an append", hold.has_mail, True)
    store.post("b", LETTER)
    case.eventually(lambda: other.has_mail, "a hold that appends nothing learns of a letter")
    store.discard("b", LETTER.id)
    case.eventually(lambda: not other.has_mail, "a hold that appends nothing learns of a discard")
    store.post("b", LETTER)
    store.discard("a", LETTER.id)
    store.release(other)
    store.release(hold)
    expect("`has_mail` after release, with and without a letter", (other.has_mail, hold.has_mail), (True, False))


def a_letter_posted_during_a_release_is_seen(case: Case) -> None:
    store = case.open()
    race_posts_with_releases(store, store)


def race_posts_with_releases(holder: Checkpointer, sender: Checkpointer) -> None:
    """Fail if a sender is refused a run and its holder does not learn of the letter, which nobody would then read."""
    together = threading.Barrier(2)

    def send(run_id: str) -> bool:
        together.wait()
        sender.post(run_id, LETTER)
        try:
            sender.release(sender.acquire(run_id))
        except RunBusy:
            return False
        return True

    with ThreadPoolExecutor(1) as pool:
        for run_id in map(str, range(100)):
            hold = holder.acquire(run_id)
            got_the_run = pool.submit(send, run_id)
            together.wait()
            holder.release(hold)
            has_mail = hold.has_mail
            expect("the sender got the run, or the holder saw the letter", got_the_run.result() or has_mail, True)


def a_cancel_is_not_a_letter(case: Case) -> None:
    store = case.open()
    store.request_cancel("a")
    hold = case.acquire(store, "a")
    store.append(hold, 0, "1", header("a"))
    store.release(hold)
    found = hold.has_mail, store.mailbox("a"), store.headers(Query(with_mail=True))
    expect("`has_mail`, the letters and the runs with mail after a cancel", found, (False, [], []))
    for letter_id in ("", "cancel"):
        store.post("a", Letter(letter_id, "{}", 1.0))
        store.post("b", Letter(letter_id, "{}", 1.0))
        expect(f"the ids after posting {letter_id!r}", [letter.id for letter in store.mailbox("a")], [letter_id])
        store.discard("a", letter_id)
    expect("`cancelled` after discards", case.acquire(store, "a").cancelled, True)
    expect("`cancelled` of a run that has only letters", case.acquire(store, "b").cancelled, False)


def runs_with_mail_are_listed(case: Case) -> None:
    store = case.open()
    for n, run_id in enumerate("abcde"):
        put(store, run_id, updated=float(n), agent="other" if run_id == "d" else "agent")
    for run_id in ("b", "a", "c", "d", "not begun"):
        store.post(run_id, LETTER)
    store.post("a", Letter("two", "2", 2.0))
    case.acquire(store, "c")
    for query, wanted in (
        (Query(with_mail=True), "dcba"),
        (Query("agent", with_mail=True, unheld=True), "ba"),
        (Query("agent", with_mail=True, before=(2.0, "c"), limit=1), "b"),
    ):
        expect(f"the ids for {query}", [run.id for run in store.headers(query)], list(wanted))
    store.discard("b", LETTER.id)
    expect("the ids after a discard", [run.id for run in store.headers(Query(with_mail=True))], list("dca"))


RULES = (
    a_cancel_reaches_the_holder_and_stays_until_the_run_is_deleted,
    letters_come_back_exactly_and_in_order_of_arrival,
    a_letter_posted_twice_is_kept_once,
    a_discard_erases_one_letter_and_a_delete_all,
    a_hold_knows_whether_its_run_has_mail,
    a_letter_posted_during_a_release_is_seen,
    a_cancel_is_not_a_letter,
    runs_with_mail_are_listed,
)
