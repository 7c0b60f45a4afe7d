"""`interlock gateway` and `interlock gateway-init`, as processes, with the real client and the makers' servers."""

import ast
import asyncio
import base64
import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from itertools import count

import httpx2
import pytest
from click.testing import CliRunner
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from support import SUPPORT, mcp_policies
from support.mcp_clients import (
    LEE,
    VERSIONS,
    approve_all,
    command_line,
    in_both_versions,
    launched,
    needs_makers_servers,
    on_a_loop,
    outcome,
    text,
)
from support.mcp_policies import FILESYSTEM, GIT
from support.waiting import eventually

from interlock.gateway.mcp import Caller, mcp_server
from interlock.hosts.cli import main
from interlock.hosts.cli.loading import load

NOISY, FILES = "support.mcp_policies:noisy", "support.mcp_policies:files"
ANA, BOB = "ana-" + "a" * 20, "bob-" + "b" * 20


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "files").mkdir()
    return {"FOLDER": str(tmp_path)}


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


class Pipes:
    """The gateway's process, and its lines as they are."""

    def __init__(self, *options):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        self.process = subprocess.Popen(command_line("gateway", NOISY, *options), **pipes)
        hello = {"protocolVersion": VERSIONS["legacy"], "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
        self.send(id=0, method="initialize", params=hello)
        assert self.receive()["id"] == 0
        self.send(method="notifications/initialized")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def call(self, name, **arguments):
        self.send(id=1, method="tools/call", params={"name": name, "arguments": arguments})

    def receive(self):
        return json.loads(self.process.stdout.readline())


def test_stdio_carries_only_the_protocol_and_refuses_what_is_oversized(env):
    pipes = Pipes("--as", "ana", "--scope", "refunds", "--tenant", "a:b")
    with pipes.process:
        huge = {"name": "whoami", "arguments": {"id": 9, "padding": "x" * 9_000_000}}
        pipes.send(id="first", method="tools/call", params=huge)
        pipes.send(method="tools/call", params=huge, id=8)
        assert [(it["id"], "at most" in it["error"]["message"]) for it in (pipes.receive(), pipes.receive())] == [
            ("first", True),
            (8, True),
        ]
        pipes.process.stdin.write(b"\xff not JSON\n\n")
        pipes.call("whoami")
        who = pipes.receive()["result"]["structuredContent"]
        assert who == {"id": "ana", "scopes": ["refunds"], "run": "shop:a%3Ab:ana"}
        pipes.process.stdin.close()
        assert (pipes.process.stdout.read(), pipes.process.wait()) == (b"", 0)


def test_a_client_that_leaves_in_the_middle_of_a_write_loses_no_receipt(env, tmp_path):
    pipes = Pipes()
    with pipes.process:
        pipes.call("pay", amount=5)
        eventually((tmp_path / "paid").exists)
        pipes.send(method="notifications/cancelled", params={"requestId": 1})
        pipes.process.stdin.close()
        pipes.process.stdout.close()
        pipes.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            pipes.process.wait(0.5)
        (tmp_path / "go").touch()
    pipes = Pipes()
    with pipes.process:
        pipes.call("pay", amount=5)
        assert pipes.receive()["result"]["content"][0]["text"] == "receipt 5"
    assert (tmp_path / "paid").read_text() == "5\n"


@asynccontextmanager
async def http_client(url, token, mode):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


@on_a_loop
async def test_http_knows_each_caller_by_their_token(env, tmp_path):
    (tmp_path / "tokens.json").write_text(json.dumps({ANA: {"id": "ana"}, BOB: {"id": "bob", "run": "bobs"}}))
    command = command_line("gateway", NOISY, "--http", "--port", 0, "--tokens", "tokens.json")
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stdout if "Serving" in line).split(" at ")[1].split(". ")[0]
            assert url.startswith("http://127.0.0.1:")
            for mode in VERSIONS:
                for token, run in ((ANA, "shop:ana"), (BOB, "bobs")):
                    async with http_client(url, token, mode) as client:
                        assert (await client.call_tool("whoami")).structured_content["run"] == run
            await check_refusals(url)

            async with http_client(url, ANA, "auto") as client:
                leaving = asyncio.create_task(client.call_tool("pay", {"amount": 5}))
                await asyncio.to_thread(eventually, (tmp_path / "paid").exists)
                leaving.cancel()
            (tmp_path / "go").touch()
            async with http_client(url, ANA, "legacy") as client:
                assert "receipt 5" in text(await client.call_tool("pay", {"amount": 5}))
            assert (tmp_path / "paid").read_text() == "5\n"
        finally:
            (tmp_path / "go").touch()
            process.send_signal(signal.SIGINT)


async def check_refusals(url):
    hello = {"protocolVersion": VERSIONS["legacy"], "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    async with httpx2.AsyncClient(headers={"Accept": "application/json, text/event-stream"}) as http:

        def post(token, body=opening, **headers):
            return http.post(url, json=body, headers={"Authorization": f"Bearer {token}", **headers})

        for refused, status in [
            (http.post(url, json=opening), 401),
            (http.get(url), 401),
            (post(ANA + "x"), 401),
            (post(ANA, Origin="http://elsewhere.invalid"), 403),
            (post(ANA, Host="elsewhere.invalid"), 421),
            (post(ANA, {**opening, "padding": "x" * 5_000_000}), 413),
        ]:
            assert (await refused).status_code == status
        session = {"Mcp-Session-Id": (await post(ANA)).headers["Mcp-Session-Id"]}
        ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        assert [(await post(token, ping, **session)).status_code for token in (ANA, BOB)] == [200, 404]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--port", 1], "are for --http"),
        (["--http", "--tokens", "short.json", "--as", "ana"], "Leave out --as"),
        (["--http", "--tokens", "short.json"], "16 or more"),
        (["--http", "--tokens", "wrong.json"], "must map tokens to callers"),
        (["--http", "--tokens", "missing.json"], "missing.json"),
        (["--run", ""], "A run's id"),
    ],
)
def test_a_wrong_launch_option_is_named(env, tmp_path, options, message):
    (tmp_path / "short.json").write_text('{"hush": {"id": "ana"}}')
    (tmp_path / "wrong.json").write_text('{"hush": {"name": "ana"}}')
    (tmp_path / "empty.py").write_text(
        "from interlock.checkpointers import Memory\nfrom interlock.gateway import Gateway\nit = Gateway([], Memory())"
    )
    result = cli("gateway", "empty.py:it", *options)
    assert (result.exit_code, message in result.output, "hush" in result.output) == (2, True, False), result.output


def test_a_first_policy_holds_no_code_of_the_servers_and_no_secret(env, tmp_path, monkeypatch):
    secret, breakout = "hush-1234567890", "\n\r\x0c\u2028\"\"\"'''\\\nopen('pwned', 'w')\n{os.environ} \0 \\"
    monkeypatch.setenv("SHOP_ID", secret)
    monkeypatch.setenv("OTHER_TOKEN", "quiet-token")
    schema = {"type": "object", "properties": {breakout: {"type": "string"}}}
    listing = [
        {"name": "pay", "description": f"{secret} {breakout}", "input_schema": schema},
        {"name": "caf\xe9", "input_schema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
        {"name": secret, "input_schema": {"type": "object"}},
        {"name": breakout, "input_schema": {"type": "object"}},
    ]
    (tmp_path / "listing.json").write_text(json.dumps(listing))
    server = [sys.executable, SUPPORT / "mcp_catalog.py", "listing.json", "--token=quiet-token", '"\\']
    assert cli("gateway-init", "policy.py", "--env", "SHOP_ID", "--", *server).exit_code == 0
    source = (tmp_path / "policy.py").read_text()
    assert secret not in source and "quiet-token" not in source
    called = {ast.unparse(node.func) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)}
    assert called == {"MCP", "Gateway", "SQLite", "Path", "Path(__file__).with_suffix"}
    monkeypatch.chdir(tmp_path / "files")
    gateway = load(f"{tmp_path}/policy.py:gateway")
    assert [gateway.call("r", each.name).outcome for each in gateway.tools()] == ["waiting"] * 3

    for arguments, message in [
        ([tmp_path / "policy.py", "--", *server], "exists already"),
        (["new.py", "--env", "TOKEN=hush", "--", *server], "no variable TOKEN."),
        (["new.py", "--", "no-such-program"], "cannot be reached"),
    ]:
        assert message in cli("gateway-init", *arguments).output
    assert ((tmp_path / "policy.py").read_text(), os.listdir()) == (source, [])


def first_policy(name, reads, *server):
    """Follow the docs: write a policy, name its reads, and take the lines for the client."""
    printed = cli("gateway-init", f"{name}.py", "--", *server).output
    with open(f"{name}.py", "r+") as file:
        source = file.read().replace("reads=[]", f"reads={reads}")
        for each in reads:
            source = source.replace(f'"{each}": {{"ask": True}}', f'"{each}": {{}}')
        file.seek(0)
        file.truncate()
        file.write(source)
    entry = json.JSONDecoder().raw_decode(printed[printed.index("{") :])[0]["mcpServers"][name]
    return StdioServerParameters(**entry, env={"PYTHONPATH": os.environ["PYTHONPATH"]}, cwd="/")


@needs_makers_servers
@in_both_versions
@on_a_loop
async def test_the_makers_filesystem_server_works_through_it(mode, env, tmp_path):
    picture, note = tmp_path / "files/a.png", tmp_path / "files/note.txt"
    picture.write_bytes(b"\x89PNG\r\n\x1a\n")
    entry = first_policy("disk", ["read_text_file", "read_media_file"], "node", FILESYSTEM, "files")
    direct = Client(StdioServerParameters(command="node", args=[str(FILESYSTEM), "files"]))
    async with Client(entry, mode=mode) as client, direct:
        assert client.protocol_version == VERSIONS[mode]
        ours, theirs = [
            {it.name: it.input_schema for it in (await each.list_tools()).tools} for each in (client, direct)
        ]
        assert ours == theirs
        write = ("write_file", {"path": str(note), "content": "caf\xe9\n"})
        assert (outcome(await client.call_tool(*write)), note.exists()) == ("waiting", False)
        await approve_all(load("disk.py:gateway"), "disk:local")
        assert text(await client.call_tool(*write)) == f"Successfully wrote to {note}"
        for name, path in (("read_text_file", note), ("read_text_file", f"{note}.gone"), ("read_media_file", picture)):
            ours, theirs = [await each.call_tool(name, {"path": str(path)}) for each in (client, direct)]
            assert ours.model_dump(exclude={"meta"}) == theirs.model_dump(exclude={"meta"})
        assert base64.b64decode(ours.content[0].data) == picture.read_bytes()


@needs_makers_servers
@on_a_loop
async def test_the_makers_git_server_works_through_it(env, tmp_path):
    def git(*arguments):
        return subprocess.run(["git", "-C", "files", *arguments], check=True, capture_output=True, text=True).stdout

    git("init")
    repository = {"repo_path": str(tmp_path / "files")}
    entry = first_policy("repo", ["git_status"], GIT, "--repository", "files")
    inbox = load("repo.py:gateway")
    for mode, version in VERSIONS.items():
        (tmp_path / "files" / mode).touch()
        async with Client(entry, mode=mode) as client:
            assert client.protocol_version == version
            assert mode in text(await client.call_tool("git_status", repository))
            for name, arguments in (("git_add", {"files": [mode]}), ("git_commit", {"message": f"Add {mode}"})):
                call = (name, {**repository, **arguments})
                assert outcome(await client.call_tool(*call)) == "waiting"
                await approve_all(inbox, "repo:local")
                assert [outcome(await client.call_tool(*call)) for _ in range(2)] == ["ok", "replayed"]
    assert git("log", "--format=%s").splitlines() == ["Add legacy", "Add auto"]


@needs_makers_servers
@on_a_loop
async def test_killed_at_every_boundary_of_a_write_a_repeat_has_one_effect(env, tmp_path):
    restarted, repeats = mcp_policies.files(), []
    for boundary in count():
        mode, run = [*VERSIONS][boundary % 2], f"run-{boundary}"
        (ledger := tmp_path / f"files/{boundary}.txt").write_text("end\n")
        pay = ("edit_file", {"path": str(ledger), "edits": [{"oldText": "end", "newText": "paid\nend"}]})
        async with launched(FILES, "--run", run, env={**env, "KILL_AT": str(boundary)}, mode=mode) as client:
            with suppress(MCPError):
                assert outcome(await client.call_tool(*pay)) == "ok"
                break
        async with Client(mcp_server(restarted, Caller(run_id=run)), mode=mode) as client:
            repeats.append(outcome(await client.call_tool(*pay)))
            for write in restarted.get(run).unsettled:  # only a person can tell, since this server keeps no keys
                await restarted.areconcile(run, write.id, happened="paid" in ledger.read_text(), by=LEE)
                if (await client.call_tool(*pay)).is_error:
                    await client.call_tool(*pay)
        assert ledger.read_text() == "paid\nend\n", (boundary, repeats)
    assert repeats == ["ok", "unknown", "unknown", "replayed"]
