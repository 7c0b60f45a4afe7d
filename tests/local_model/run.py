"""Run an agent against a real inference server, through each adapter, as a loop and as a flow, streamed and not.

This checks the wiring, not the model, and is not part of `make test`: the first run downloads about 2 GB.

INTERLOCK_LOCAL_MODEL names a folder that holds `convert.py` (safetensors to GGUF) and `tools.jinja` (a chat
template with tool calls). llama.cpp comes from conda-forge through micromamba, and the weights of
HuggingFaceTB/SmolLM2-135M-Instruct from Hugging Face. Both are kept in the scratch folder, for the next time.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import httpx2

from interlock import Edge, tool
from interlock.checkpointers import SQLite
from interlock.flows import End, Flow, Talk, path_of
from interlock.graphs import agent_loop
from interlock.models import Anthropic, OpenAI, Propose, Scripted

WEIGHTS = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 4096
SKIES = {"Paris": "rainy", "Cairo": "sunny", "Lima": "cloudy", "Oslo": "snowy"}


def call(*command):
    if subprocess.run(command).returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")


def build(recipe, scratch):
    server, model = scratch / "llama/bin/llama-server", scratch / "smol.gguf"
    if not server.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is needed to install llama.cpp, and is not on PATH.")
        call("micromamba", "create", "-qy", "-p", scratch / "llama", "-c", "conda-forge", "llama.cpp")
    if not model.exists():
        tools, weights, partial = scratch / "venv/bin", scratch / "smol", scratch / "partial.gguf"
        call(sys.executable, "-m", "venv", tools.parent)
        call(tools / "pip", "install", "-q", "gguf", "numpy", "huggingface_hub")
        files = ("config.json", "tokenizer.json", "model.safetensors")
        call(tools / "hf", "download", WEIGHTS, *files, "--local-dir", weights)
        call(tools / "python", recipe / "convert.py", weights, partial)
        partial.rename(model)
    return [server, "-m", model, "--jinja", "--chat-template-file", recipe / "tools.jinja"]


@contextmanager
def serving(command, log):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} --temp 0 -c {WINDOW} -np 1 -t 1".split()
    with log.open("w") as output, subprocess.Popen(command + options, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not healthy(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The server did not start. Its log is {log}.")
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()


def healthy(url):
    try:
        return httpx2.get(f"{url}/health").is_success
    except httpx2.TransportError:
        return False


def check(label, model, streamed, as_flow, store):
    asked = []

    @tool(effect="read")
    def get_weather(city: str) -> str:
        """Current weather in a city."""
        asked.append(city)
        return SKIES[city]

    def agent(model):
        rules = "You are a helpful assistant."
        if as_flow:
            stages = [Talk("ask", tools=[get_weather]), End("told")]
            edges = [Edge("ask", "get_weather", "told"), Edge("told", "message", "ask")]
            return Flow("weather", "ask", stages, edges).compile(model, instructions=rules, checkpointer=store)
        return agent_loop().compile(model=model, tools=[get_weather], instructions=rules, checkpointer=store)

    # A model this small calls a tool only by copying, so a script plays the run's first three questions.
    script = []
    for city in ("Paris", "Cairo", "Lima"):
        script += [Propose("get_weather", city=city), f"It is {SKIES[city]} in {city}."]
    teacher = agent(Scripted(script))
    run = teacher.run("What is the weather in Paris?")
    for city in ("Cairo", "Lima"):
        teacher.reply(run.id, f"What is the weather in {city}?")
    asked.clear()

    real, question, heard = agent(model), "What is the weather in Oslo?", ""
    if streamed:
        events = real.stream(lambda agent: agent.reply(run.id, question))
        heard = "".join(event.text for event in events if event.type == "text")
    else:
        real.reply(run.id, question)
    run = real.get(run.id)
    passed = run.status == "completed" and asked == ["Oslo"] and "snowy" in str(run.output)
    passed = passed and (not streamed or run.output in heard)
    passed = passed and (not as_flow or [each.stage for each in path_of(run.events)] == ["ask", "told"] * 4)
    how = f"{label}, {'flow' if as_flow else 'loop'}, {'streamed' if streamed else 'whole'}"
    print(f"{'ok' if passed else 'FAILED':6} {how:26} {run.status}: {asked} -> {run.output or run.reason}")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scratch", type=Path, default=Path.home() / ".cache/interlock/local-model")
    scratch = parser.parse_args().scratch.resolve()
    recipe = Path(os.environ.get("INTERLOCK_LOCAL_MODEL", ""))
    if not all((recipe / name).is_file() for name in ("convert.py", "tools.jinja")):
        sys.exit("Set INTERLOCK_LOCAL_MODEL to the folder that holds convert.py and tools.jinja.")
    scratch.mkdir(parents=True, exist_ok=True)

    with (
        serving(build(recipe, scratch), scratch / "server.log") as url,
        tempfile.TemporaryDirectory() as runs,
    ):
        limits = {"window": WINDOW, "max_output_tokens": 64}
        models = {
            "anthropic": Anthropic("local", base_url=url, **limits),
            "chat": OpenAI("local", base_url=f"{url}/v1", **limits),
            "responses": OpenAI("local", base_url=f"{url}/v1", api="responses", **limits),
        }
        store = SQLite(Path(runs, "runs.db"))
        ways = list(product((False, True), repeat=2))
        results = [check(*each, streamed, as_flow, store) for each in models.items() for as_flow, streamed in ways]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
