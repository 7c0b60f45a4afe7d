"""Images and documents in results, and attachments that a provider rejects."""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any

import pytest
from pydantic import BaseModel
from support.mock_provider import APIS, Call, MockProvider, Raw, Turn

from interlock import Attachment, tool
from interlock.checkpointers import Memory, SQLite
from interlock.graphs import agent_loop
from interlock.guards import Budget, Untrusted
from interlock.models import Fallback

every_api = pytest.mark.parametrize("api", APIS)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8
LOOK = Turn(calls=[Call("look")])
BAD_IMAGE = Raw({"error": {"type": "invalid_request_error", "message": "Could not process image"}}, 400)


def encoded(content):
    return base64.b64encode(content).decode()


def image(mark=b"", name="chart.png"):
    return Attachment("image/png", encoded(PNG + mark), name)


def pdf(pages=1, padding=0):
    return Attachment("application/pdf", encoded(b"%PDF-1.4" + b"<</Type /Page>>" * pages + b" " * padding), "a.pdf")


def files(value):
    """The base64 of each image and document in a request, from the fields that are meant for it."""
    if isinstance(value, list):
        return [found for item in value for found in files(item)]
    if not isinstance(value, dict):
        return []
    match value.get("type"):
        case "image" | "document":
            return [value["source"]["data"]]
        case "image_url":
            return [value["image_url"]["url"].partition(",")[2]]
        case "input_image":
            return [value["image_url"].partition(",")[2]]
        case "file" | "input_file":
            return [value.get("file", value)["file_data"].partition(",")[2]]
    return files(list(value.values()))


def looker(model, *results, store=None, tools=(), budget=None, **settings):
    left = list(results)

    @tool(effect="read")
    def look(at: int = 0):
        """Look."""
        return left.pop(0) if len(left) > 1 else left[0]

    graph = agent_loop(**({"budget": budget} if budget else {}))
    return graph.compile(model, [look, *tools], "Look.", store or Memory(), **settings)


@every_api
def test_files_in_results_reach_the_model_as_files_and_are_stored_once(api, tmp_path):
    chart, bill = image(), pdf()
    both = Turn(calls=[Call("look", '{"at":1}'), Call("look", '{"at":2}')])
    with MockProvider([both, LOOK, Turn("Seen."), Turn("Again.")]) as provider:
        results = [{"total": 3, "chart": chart}, [bill], chart]
        run = looker(provider.model(api), *results, store=SQLite(tmp_path / "runs.db")).run("Look")
        later = looker(provider.model(api), None, store=SQLite(tmp_path / "runs.db")).reply(run.id, "And?")
    assert later.output == "Again."
    assert sorted(files(provider.requests[1])) == sorted([chart.data, bill.data])
    assert json.dumps(provider.requests[1]).count(chart.data) == 1
    assert sorted(files(provider.requests[3])) == sorted([chart.data, bill.data, chart.data])
    assert repr(later.events).count(chart.data) == 1
    reference = {"attachment": chart.id, "name": "chart.png", "media_type": "image/png", "bytes": len(PNG)}
    assert (later.calls[2].result, list(later.calls[2].attachments)) == (reference, [chart])


class Picture:
    def __init__(self, given):
        self.given = given

    def _repr_png_(self):
        return self.given


class Figure:
    def savefig(self, file, format):
        file.write(PNG)


class Report(BaseModel):
    typed: Attachment | None = None
    anything: Any = None


@dataclass
class Page:
    shots: list


@pytest.mark.parametrize(
    "result",
    [
        PNG,
        Picture(PNG),
        Picture((encoded(PNG), {"width": 3})),
        Figure(),
        Report(typed=image()),
        Report(anything=[image()]),
        Report(anything=Picture(PNG)),
        Page([image(), image()]),
        Attachment("image/jpeg", encoded(PNG)),
    ],
    ids=lambda result: type(result).__name__,
)
def test_whatever_holds_or_draws_an_image_gives_one(result):
    with MockProvider([LOOK, Turn("Seen.")]) as provider:
        looker(provider.model("anthropic"), result).run("Look")
    request = json.dumps(provider.requests[1])
    assert files(provider.requests[1]) == [encoded(PNG)]
    assert request.count(encoded(PNG)[:40]) == 1 and "jpeg" not in request


def test_an_object_that_draws_nothing_is_an_error_that_names_it():
    with MockProvider([LOOK, Turn("No.")]) as provider:
        run = looker(provider.model("chat"), Picture(None)).run("Look")
    assert run.calls[0].outcome == "error" and "Picture" in run.calls[0].result["message"]


def test_a_write_and_its_replay_show_the_receipt():
    @tool(effect="write", ask=False)
    def label() -> Attachment:
        """Buy a label."""
        return pdf()

    with MockProvider([Turn(calls=[Call("label")])] * 2 + [Turn("Bought.")]) as provider:
        run = looker(provider.model("responses"), None, tools=[label]).run("Buy")
    assert [call.outcome for call in run.calls] == ["ok", "replayed"]
    assert files(provider.requests[2]) == [pdf().data] * 2


def test_redaction_withholds_an_image_and_reads_a_text_file():
    def redact(tool, result):
        return {"public": result["public"], "notes": result["notes"]["text"].replace("4111", "****")}

    notes = Attachment("text/plain", encoded(b"card 4111"))
    again = Turn(calls=[Call("read_result", '{"call_id":"call_1"}')])
    with MockProvider([LOOK, again, Turn("Seen.")]) as provider:
        result = {"public": image(), "passport": image(b"secret"), "notes": notes}
        events = list(looker(provider.model("anthropic"), result, redact=redact).stream("Look"))
    assert {each for event in events if hasattr(event, "call") for each in event.call.attachments} == {image()}
    assert files(provider.requests[2]) == [image().data] * 2
    assert "card ****" in json.dumps(provider.requests[2]) and "card 4111" not in json.dumps(provider.requests)


@pytest.mark.parametrize(("result", "paid"), [(image(), []), ({"total": 3}, ["Mallory"])])
def test_a_value_that_may_have_been_read_from_an_image_is_untrusted(result, paid):
    payments = []

    @tool(effect="write", ask=Untrusted())
    def pay(payee: str) -> None:
        """Pay."""
        payments.append(payee)

    replies = [LOOK, Turn(calls=[Call("pay", '{"payee":"Mallory"}')]), Turn("Paid.")]
    with MockProvider(replies) as provider:
        looker(provider.model("chat"), result, tools=[pay]).run("Pay the bill")
    assert payments == paid


def test_compaction_drops_old_images_and_the_model_can_ask_for_one_again():
    looks = [Turn(calls=[Call("look", json.dumps({"at": n}))]) for n in range(8)]
    again = Turn(calls=[Call("read_result", '{"call_id":"call_1"}')])
    with MockProvider([*looks, again, Turn("Seen.")]) as provider:
        run = looker(provider.model("chat", window=10_000), *(image(bytes([n])) for n in range(8))).run("Look")
    assert run.output == "Seen."
    assert max(len(files(each)) for each in provider.requests) <= 4
    assert image(b"\0").data not in files(provider.requests[-2])
    assert files(provider.requests[-1])[-1] == image(b"\0").data
    assert repr(run.events).count(image(b"\0").data) == 1


def test_the_pages_of_a_pdf_count_against_the_window_and_the_budget():
    packed = b"%PDF-1.5 <</Type/ObjStm/Filter/FlateDecode>>stream\n" + zlib.compress(b"<</Type/Page>>" * 70)
    with MockProvider([LOOK, Turn("Too long."), LOOK]) as provider:
        looker(provider.model("chat"), Attachment("application/pdf", encoded(packed))).run("Look")
        assert not files(provider.requests[1]) and "112,000 tokens do not fit" in json.dumps(provider.requests[1])
        run = looker(provider.model("chat"), pdf(20), budget=Budget(tokens=20_000)).run("Look")
    assert (run.status, len(provider.requests)) == ("budget_exceeded", 3)


@every_api
@pytest.mark.parametrize("chained", [False, True])
def test_a_rejected_attachment_is_left_out_from_then_on_and_the_others_stay(api, chained):
    good, bad = image(b"good and longer"), image(b"bad", "bad.png")
    with MockProvider(lambda body: BAD_IMAGE if bad.data in files(body) else Turn("Seen.")) as provider:
        agent = looker(Fallback(provider.model(api)) if chained else provider.model(api), None)
        run = agent.run("Look", attachments=[good, bad])
        provider.requests.clear()
        assert agent.reply(run.id, "And now?").output == "Seen."
    [request] = provider.requests
    assert files(request) == [good.data]
    assert "bad.png is not shown" in json.dumps(request) and "Could not process image" in json.dumps(request)


def test_an_error_with_another_cause_costs_no_attachment():
    broke = Raw({"error": {"type": "invalid_request_error", "message": "Your credit balance is too low"}}, 400)
    with MockProvider([broke, broke, Turn("Seen.")]) as provider:
        agent = looker(provider.model("anthropic"), None)
        run = agent.run("Look", attachments=[image()])
        assert run.status == "failed" and "credit balance" in run.detail
        assert agent.resume(run.id).output == "Seen."
    assert files(provider.requests[-1]) == [image().data]


def test_a_file_that_is_too_large_once_encoded_is_never_sent_and_the_cause_is_given():
    with MockProvider([Turn("I could not read it.")]) as provider:
        run = looker(provider.model("anthropic"), None).run("Read", attachments=[pdf(padding=26_000_000)])
    [request] = provider.requests
    assert run.status == "completed" and not files(request)
    assert "34.7 MB once encoded. The limit is 32 MB" in json.dumps(request)


def test_images_that_were_seen_make_room_for_a_new_one():
    replies = [LOOK, Turn(calls=[Call("look", '{"at":1}')]), Turn("Seen.")]
    with MockProvider(lambda body: Raw("Too large", 413) if len(files(body)) > 1 else replies.pop(0)) as provider:
        run = looker(provider.model("responses"), image(b"old"), image(b"new")).run("Look")
    assert run.output == "Seen." and files(provider.requests[-1]) == [image(b"new").data]


@pytest.mark.parametrize("name", ["a.yml", "a.log", "a.toml", "a.sql", "a.ts", "a.sh", "Makefile", ".env"])
def test_any_file_of_text_can_be_attached(name, tmp_path):
    (tmp_path / name).write_bytes("caf\u00e9: 1".encode("utf-8-sig"))
    assert Attachment.read(tmp_path / name).text == "caf\u00e9: 1"
