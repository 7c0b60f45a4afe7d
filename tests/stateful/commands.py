"""Giving a command through one of the hosts, and noting all that comes back."""

import asyncio
import decimal

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from support.bank import Killed

from interlock import CommandRefused, RunBusy, RunNotFound

from .records import Grant, Withdrawal
from .setups import REFUNDS

HOSTS = ["sync", "sync", "sync", "async", "stream", "astream"]


def give(world, chat, line, verb, *args, says=(), host=None, lax=False, ahead=None, viewer=None, **options):
    """Give one command about `chat`, which carries the statements in `says`. Gives "done", "refused" or "died"."""
    worker, by, says = world.worker(lax, ahead), options.get("by"), list(says)
    own = by is not None and (by.id, by.tenant) == (chat.customer.id, chat.customer.tenant)
    viewer = viewer or (chat.customer if own or by is None else by)
    if own and REFUNDS not in by.scopes:
        says.append(Withdrawal(chat))
    if host is None:
        through_graph = world.setup.langgraph and verb in GRAPH_INPUTS and "confirms" not in options
        host = "langgraph" if through_graph and world.chance.random() < 0.7 else world.chance.choice(HOSTS)
    notes = [host] * (host != "sync") + [f"a clock {worker.skew} s ahead"] * bool(worker.skew)
    world.tell(line + (f" [{', '.join(notes)}]" if notes else ""))
    world.statements += says
    try:
        with decimal.localcontext(prec=world.setup.precision):
            if host == "langgraph":
                _through_langgraph(world, worker, chat, viewer, verb, args, options)
            else:
                _directly(world, worker.agent, host, viewer, verb, args, options)
        outcome, remark = "done", ""
    except (Killed, RunBusy) as error:
        # The command may or may not have been stored. So a grant may be used, and nothing else can be insisted on.
        outcome, remark = "died", "the worker dies; " if isinstance(error, Killed) else f"{type(error).__name__}; "
        world.statements = [each for each in world.statements if each not in says or isinstance(each, Grant)]
    except (CommandRefused, RunNotFound) as error:
        outcome, remark = "refused", f"{type(error).__name__}; "
        world.statements = [each for each in world.statements if each not in says]
        world.show(viewer, "an error", str(error))
    world.store.trap = world.during_send = world.next_fault = world.outage = None
    for each in world.chats if verb == "recover" else [chat]:
        world.look_at(each)
    if chat.run:
        world.tell(f"    -> {remark}{chat.id} is {chat.run.status} ({chat.run.reason})")
    return outcome


def show_run(world, viewer, route, run):
    world.show(viewer, route, run.as_json())
    world.show(viewer, f"the calls of {route}", run.calls, redacted=False)


def _directly(world, agent, host, viewer, verb, args, options):
    def command(agent):
        return getattr(agent, f"a{verb}" if host in ("async", "astream") else verb)(*args, **options)

    def see(event):
        if event.type == "stopped":
            show_run(world, viewer, "a stream's last event", event.run)
        elif event.type != "edge":
            world.show(viewer, f"a stream's {event.type} event", event)

    async def watch():
        async for event in agent.astream(command):
            see(event)

    if host == "stream":
        for event in agent.stream(command):
            see(event)
    elif host == "astream":
        asyncio.run(watch())
    else:
        result = asyncio.run(command(agent)) if host == "async" else command(agent)
        if hasattr(result, "as_json"):
            show_run(world, viewer, f"the run that {verb}() returned", result)
        elif verb != "recover":
            world.show(viewer, f"what {verb}() returned", result)


def _answer(by, **form):
    by = {"id": by.id, "scopes": sorted(by.scopes), "tenant": by.tenant}
    return Command(resume={"by": by, **{name: value for name, value in form.items() if value is not None}})


# Each takes the arguments of the agent's method, and gives the graph's input.
GRAPH_INPUTS = {
    "run": lambda text, **_: {"messages": [("user", text)]},
    "reply": lambda run_id, text, **_: {"messages": [("user", text)]},
    "approve": lambda run_id, name, by, arguments=None: _answer(by, approve=name, arguments=arguments),
    "deny": lambda run_id, name, by: _answer(by, deny=name),
}


def stream_graph(world, worker, chat, viewer, entry, **configurable):
    """Run the chat's thread, showing every chunk to `viewer`. Gives the last word that it had on the run."""
    world.saver = world.saver or InMemorySaver()
    worker.langgraph = worker.langgraph or worker.agent.to_langgraph(checkpointer=world.saver)
    config, last = {"configurable": {"thread_id": chat.id, **configurable}}, {}
    for mode, chunk in worker.langgraph.stream(entry, config, stream_mode=["values", "updates"], durability="exit"):
        world.show(viewer, f"LangGraph's stream of {mode}", chunk)
        if "__interrupt__" in chunk:
            last = chunk["__interrupt__"][0].value
        elif mode == "values":
            last = chunk.get("interlock") or {}
    world.show(viewer, "LangGraph's state", worker.langgraph.get_state(config).values)
    return last


def _through_langgraph(world, worker, chat, viewer, verb, args, options):
    entry, configurable = GRAPH_INPUTS[verb](*args, **options), {}
    if isinstance(entry, Command):
        # An answer needs an interrupt to answer. Without one, it is given outside LangGraph.
        thread = {"configurable": {"thread_id": chat.id}}
        if not (worker.langgraph and worker.langgraph.get_state(thread).interrupts):
            return _directly(world, worker.agent, "sync", viewer, verb, args, options)
    elif principal := options.get("principal") or options.get("by"):
        configurable = {"principal": principal, "context": options.get("context")}
    # Whoever answers, the thread is the customer's.
    last = stream_graph(world, worker, chat, chat.customer, entry, **configurable)
    if isinstance(entry, Command) and last.get("refused"):
        raise CommandRefused(last["refused"])
    return None
