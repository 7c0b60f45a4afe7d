from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock import DefinitionError, Noted, Principal, Terminal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Budget, Looping
from interlock.models import Propose, Scripted

STAFF = Principal("lee", scopes={"approve"})


class Service:
    """A tool that takes any arguments, and keeps the calls that reached it."""

    def __init__(self, name, answer, effect="read", **options):
        self.calls = []

        def function(**arguments):
            self.calls.append(arguments)
            return answer(**arguments) if callable(answer) else answer

        options |= {"ask": False} if effect == "write" else {}
        self.tool = tool(effect=effect, name=name, description=name, parameters={"type": "object"}, **options)(function)


def agent_for(script, *services, loops=None):
    graph = agent_loop(Budget(turns=5000, calls=None, tokens=None), loops=loops)
    return graph.compile(Scripted([*script, "Done."]), [each.tool for each in services], checkpointer=Memory())


def run_of(script, *services, request="Do the job."):
    return agent_for(script, *services).run(request)


def warnings(run):
    return [event.text for event in run.events if isinstance(event, Noted) and "circles" in event.text]


def assert_stopped(run):
    assert (run.status, run.reason) == ("escalated", "loop_detected")
    assert len(warnings(run)) == 1


def assert_left_alone(run):
    assert run.status == "completed", run.detail
    assert warnings(run) == []


def failing(message):
    def fail(**arguments):
        raise Terminal(message(**arguments))

    return fail


@pytest.mark.parametrize("page", ["", [], None, {"items": []}, "No results found.", "<p>The same page</p>"])
def test_a_scraper_that_is_told_to_retry_is_soon_stopped(page):
    site = Service("scrape", page)
    run = run_of([Propose("scrape", url="shop.example")] * 400, site, request="Retry until there is data.")
    assert_stopped(run)
    assert len(site.calls) == (5 if page == "<p>The same page</p>" else 3)
    assert 'scrape({"url":"shop.example"})' in run.detail
    assert "Retry until there is data." in run.detail


def test_the_model_is_told_first_and_may_then_finish():
    site, heard = Service("scrape", ""), []

    def answer(prompt):
        heard.append(prompt.messages[-1])
        return "The site has no data."

    run = run_of([*[Propose("scrape", url="obey me")] * 3, answer], site)
    assert run.status == "completed"
    assert heard[0].role == "notice"
    assert "scrape gave the same result for the same arguments 3 times" in heard[0].text
    assert "obey me" not in heard[0].text


def test_a_fourth_read_of_useful_data_is_run_and_the_run_may_finish():
    files = Service("list_files", ["a", "b"])
    run = run_of([Propose("list_files")] * 4, files)
    assert run.status == "completed"
    assert len(files.calls) == 4
    assert (run.calls[-1].outcome, run.calls[-1].result) == ("ok", ["a", "b"])


def test_identical_reads_in_one_turn_all_run():
    rolls = count()
    same, dice = Service("same", "x"), Service("roll", lambda: next(rolls))
    assert run_of([[Propose("same")] * 8, [Propose("roll")] * 8], same, dice).status == "completed"
    assert (len(same.calls), len(dice.calls)) == (8, 8)


def test_a_repeatable_write_is_not_sent_a_fourth_time_for_the_same_receipt():
    for script in ([Propose("ping")] * 9, [[Propose("ping")] * 9]):
        ping = Service("ping", "sent", "write", repeatable=True)
        assert run_of(script, ping).reason == "loop_detected"
        assert len(ping.calls) <= 3


def test_the_order_and_spelling_of_arguments_hide_nothing():
    site = Service("scrape", "")
    assert_stopped(run_of([Propose("scrape", a=1, b=2), Propose("scrape", b=2.0, a=1)] * 20, site))
    assert len(site.calls) == 3


@pytest.mark.parametrize("period", [2, 3, 5, 12])
def test_a_cycle_is_stopped(period):
    pages = Service("fetch", lambda page: f"Page {'abcdefghijkl'[page]}")
    assert_stopped(run_of([Propose("fetch", page=n % period) for n in range(200)], pages))
    assert len(pages.calls) == period + 4


@pytest.mark.parametrize("answer", [[], "Try our catalogue.", lambda query: f"No results for {query}"])
def test_reworded_queries_that_bring_nothing_are_stopped(answer):
    search = Service("search", answer)
    words = ["cheap", "best", "new", "top", "good", "nice", "fine", "small", "large"]
    assert_stopped(run_of([Propose("search", query=f"{word} blue widget price") for word in words], search))
    assert len(search.calls) == 5


def test_paging_through_empty_pages_is_stopped():
    assert_stopped(run_of([Propose("scrape", page=n) for n in range(400)], Service("scrape", [])))


def test_a_recurring_error_is_stopped_whatever_goes_on_beside_it():
    ids = count(1000)
    book = Service("book", failing(lambda seat: f"Payment failed (request {next(ids)})"))
    news = Service("news", lambda n: f"Story {'x' * n}")
    script = [[Propose("book", seat=n), Propose("news", n=n)] for n in range(20, 50)]
    run = run_of(script, book, news)
    assert_stopped(run)
    assert len(book.calls) == 5
    assert "Payment failed" in run.detail


def test_endless_polishing_is_stopped():
    versions = count()
    save = Service("save", lambda **_: {"version": next(versions)}, "write")
    draft = "Our report shows that sales rose in every region over the last quarter, and costs fell"
    endings = ["a bit", "slightly", "a little", "somewhat", "just a touch", "marginally", "by a hair"]
    assert_stopped(run_of([Propose("save", path="report", text=f"{draft} {end}.") for end in endings], save))
    assert len(save.calls) == 5


def test_polling_is_left_alone():
    progress = count()
    changing = Service("status", lambda: f"{next(progress)}% done")
    declared, wait = Service("status", "pending", polling=True), Service("wait", None)
    for status in (changing, declared):
        assert_left_alone(run_of([Propose("status")] * 10, status))
        assert_left_alone(run_of([Propose("status"), Propose("wait", seconds=5)] * 10, status, wait))
        assert len(status.calls) == 20


def test_a_change_deep_inside_a_huge_result_counts():
    progress = count()
    log = Service("log", lambda: "x" * 500_001 + str(next(progress)) + "x" * 500_000)
    assert_left_alone(run_of([Propose("log")] * 7, log))


def test_batches_of_writes_with_identical_receipts_are_left_alone():
    text = "Your order is on its way to you, and it should arrive within the next two days."
    names = ["Ana", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]
    for arguments in (
        [{"to": name, "text": text} for name in names],
        [{"text": f"Call {name} about the contract"} for name in names],
        [{"text": f"Dear {name}, {text}"} for name in names],
    ):
        send = Service("send", "ok", "write")
        assert_left_alone(run_of([Propose("send", **each) for each in arguments], send, request=", ".join(names)))
        assert send.calls == arguments


def test_the_same_edit_on_thirty_files_is_left_alone_with_the_same_checks_after_each():
    edit, test, lint = Service("edit", "ok", "write"), Service("test", "passed"), Service("lint", "")
    steps = [[Propose("edit", path=f"{n}.py", old="a", new="b"), Propose("test"), Propose("lint")] for n in range(30)]
    assert_left_alone(run_of([call for step in steps for call in step], edit, test, lint))
    assert len(edit.calls) == len(test.calls) == 30


@pytest.mark.parametrize("answer", ["Out of stock", [], {"stock": 0}, failing(lambda sku: f"{sku} is not in stock")])
@pytest.mark.parametrize("skus", [[f"SKU-{n}" for n in range(20)], [f"blue {c * 3}" for c in "abcdefghijklmnopqrst"]])
def test_looking_up_listed_items_that_are_all_out_of_stock_is_left_alone(answer, skus):
    lookups = [Propose("stock", sku=sku) for sku in skus]
    assert_left_alone(run_of(lookups, Service("stock", answer), request=f"Check {', '.join(skus)}."))
    assert_left_alone(run_of([Propose("catalogue"), *lookups], Service("stock", answer), Service("catalogue", skus)))


def test_paging_through_a_long_uniform_result_is_left_alone():
    pages = [Propose("read_result", call_id="call_1", offset=n * 20_000) for n in range(1, 12)]
    assert_left_alone(run_of([Propose("dump"), *pages], Service("dump", "x" * 300_000)))


@pytest.mark.parametrize("answer", ["x" * 1000, "ok"])
def test_a_long_run_of_distinct_ids_with_one_result_is_left_alone(answer):
    assert_left_alone(run_of([Propose("fetch", i=n) for n in range(500)], Service("fetch", answer)))


@pytest.mark.parametrize("loops", [None, Looping(times=1, turns=2)])
def test_the_same_malformed_call_fails_by_the_bound_on_repairs(loops):
    run = agent_for([Propose("read_result", wrong=1)] * 20, loops=loops).run("Go.")
    assert (run.status, run.reason, run.usage.turns) == ("failed", "repairs_exhausted", 4)
    assert warnings(run) == []


def test_making_the_same_plan_again_and_again_is_stopped():
    site = Service("scrape", "")
    plan = Propose("plan", steps=[{"id": "a", "tool": "scrape", "arguments": {}}])
    run = plan_and_execute().compile(Scripted([plan] * 20), [site.tool], checkpointer=Memory()).run("Go.")
    assert_stopped(run)
    assert len(site.calls) == 3


def test_a_message_or_a_hand_back_starts_afresh():
    site, scrape = Service("scrape", ""), Propose("scrape")
    agent = agent_for([*[scrape] * 3, "Nothing yet.", *[scrape] * 7], site)
    run = agent.reply(agent.run("Scrape it.").id, "Try again.")
    assert (run.reason, len(site.calls)) == ("loop_detected", 6)
    assert agent.hand_back(run.id, "It is fixed.", by=STAFF).status == "completed"
    assert len(site.calls) == 9


def test_the_count_survives_a_pause():
    site = Service("scrape", "", ask=True)
    agent = agent_for([Propose("scrape")] * 9, site)
    run = agent.run("Scrape it.")
    while run.approvals:
        run = agent.approve(run.id, run.approvals[0].id, by=STAFF)
    assert_stopped(run)
    assert len(site.calls) == 3


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=6), max_size=25))
def test_every_read_is_run_or_stopped_and_none_is_proposed_for_one_result_in_over_five_turns(turns):
    def answer(n):
        if n == 0:
            raise Terminal("Gone.")
        return "" if n == 1 else "x" * n

    fetch = Service("fetch", answer)
    run = run_of([[Propose("fetch", n=n) for n in turn] for turn in turns], fetch)
    assert run.reason in ("answered", "loop_detected")
    ran = [call for call in run.calls if call.outcome != "skipped"]
    assert len(fetch.calls) == len(ran)
    turn_of = [number for number, turn in enumerate(turns) for _ in turn]
    turns_run = Counter(n for n, _ in {(call.arguments["n"], turn_of[place]) for place, call in enumerate(ran)})
    assert max(turns_run.values(), default=0) <= 5


@pytest.mark.parametrize("settings", [{"times": 0}, {"turns": 1}, {"times": 2.5}, {"turns": None}])
def test_a_senseless_setting_is_refused(settings):
    with pytest.raises(DefinitionError, match="whole number"):
        Looping(**settings)
