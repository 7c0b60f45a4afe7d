"""What an adapter costs for one turn, early and late in a run, on its own client and on the application's.

It is the CPU time of `complete`, with a transport that answers at once. Each turn adds a call and 1,000 bytes.
"""

import argparse
import json
import sys
import time
from pathlib import Path
from statistics import median

import anthropic
import httpx2
import openai

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.mock_provider import APIS, KEY, Call, Turn, connect, rendered

from interlock.models import Anthropic, Message, OpenAI, Prompt, Proposal, ToolSpec

URL = "http://127.0.0.1:9"  # never reached: the transport answers
TOOLS = (ToolSpec("read_page", "Read a page.", {"type": "object", "properties": {"number": {"type": "integer"}}}),)


def model_for(api, given):
    reply = json.dumps(next(rendered(api, Turn(calls=[Call("read_page", '{"number":1}')]))))
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=reply))
    if not given:
        return connect(api, URL, transport=transport)
    settings = {"base_url": URL, "api_key": KEY, "http_client": httpx2.Client(transport=transport)}
    if api == "anthropic":
        return Anthropic("mock", client=anthropic.Anthropic(**settings))
    return OpenAI("mock", api=api, client=openai.OpenAI(**settings))


def turn(number):
    call = Proposal("read_page", json.dumps({"number": number}), f"call_{number}")
    return [Message("assistant", "", calls=[call]), Message("result", "word " * 200, call_id=call.id)]


def milliseconds(model, turns, rounds):
    history = [Message("user", "Read."), *(message for number in range(turns - 1) for message in turn(number))]
    times = []
    for _ in range(rounds):
        prompt = Prompt(("Rules.",), TOOLS, (*history, *turn(turns)))
        began = time.process_time()
        model.complete(prompt)
        times.append(time.process_time() - began)
    return median(times) * 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[10, 200, 1000])
    parser.add_argument("--rounds", type=int, default=41)
    chosen = parser.parse_args()
    print("| API | client |", " | ".join(f"turn {each:,}" for each in chosen.turns), "|")
    for given in (False, True):
        for api in APIS:
            model = model_for(api, given)
            figures = " | ".join(f"{milliseconds(model, each, chosen.rounds):.2f}" for each in chosen.turns)
            print(f"| {api} | {'yours' if given else 'its own'} | {figures} |", flush=True)
