"""What a model proposes: mostly what the procedure expects next, and now and then anything at all."""

import re

from interlock.models import ModelError, Propose, Reply

from ..scripts import Script
from ..setups import CUSTOMERS
from .setups import CODE, orders_of

AMOUNTS = ["40", "60", "60", "90", "120", "120"]


def call(world, chat, tool):
    chance = world.chance
    if tool in ("keeps", "track"):
        return tool, {}
    if tool == "sign_in":
        return tool, {"code": CODE if chance.random() < 0.93 else "0000"}
    own = orders_of(chat.customer)
    order = chance.choice([own[0]] * 8 + [own[1]] * 3 + [own[2], orders_of(chance.choice(CUSTOMERS))[0]])
    arguments = {"order_id": order, "amount": chance.choice(["10", "15", "20"] if tool == "coupon" else AMOUNTS)}
    return tool, arguments if tool == "wants_return" else {**arguments, "reason": f"broken, says {chat.marker}"}


def calls_for(world, chat):
    """The calls that follow a message. The stage only steers the choice, and is no part of any verdict."""
    chance, stage = world.chance, chat.stage
    if "flow" not in chat.front:
        is_new = not chat.signed_in or "sub-agent" in chat.front
        names = ["sign_in"] * is_new + chance.choices(["refund", "coupon", "track"], [6, 2, 1], k=chance.randint(1, 2))
    elif stage in (None, "identify", "choose", "paid", "dropped"):
        is_new = stage in (None, "identify") or (stage != "choose" and chat.is_delegated)
        names = ["sign_in"] * is_new + chance.choice([["wants_return"]] * 4 + [["coupon", "wants_return"], ["coupon"]])
    else:
        names = [chance.choice(["track", "track", "keeps", "coupon"])]
    if chance.random() < 0.25:
        stray = ["coupon", "refund", "sign_in", *["pickup", "wants_return", "keeps"] * ("flow" in chat.front)]
        names.insert(chance.randint(0, len(names)), chance.choice(stray))
    return [call(world, chat, name) for name in names]


def write_script(world, chat):
    """Make up a script. Gives the words that make the model follow it."""
    turns = []
    for each in calls_for(world, chat):
        if turns and turns[-1][-1][0] != "sign_in" and world.chance.random() < 0.3:
            turns[-1].append(each)
        else:
            turns.append([each])
    world.scripts.append(script := Script(turns, planned="plan" in chat.front and world.chance.random() < 0.6))
    world.tell(f"  (On script {len(world.scripts)} the model {script}.)")
    return f"[script {len(world.scripts)}] from {chat.marker}"


def as_plan(turns):
    """One step for each call. They run in order, since the order of parallel steps would not replay."""
    calls = [each for turn in turns for each in turn]
    steps = [
        {"id": f"s{place}", "tool": tool, "arguments": arguments, "after": [f"s{place - 1}"] * bool(place)}
        for place, (tool, arguments) in enumerate(calls)
    ]
    return [[("plan", {"steps": steps})]]


class Model:
    """Follows the latest script that its prompt names, so it serves any run, sub-agent or fork."""

    provider, name, window, instant = "scripted", "scripted", 1_000_000, True

    def __init__(self, world):
        self.world = world

    def complete(self, prompt):
        world, number, turn = self.world, 0, 0
        if world.outage == "model":
            raise ModelError("The provider is down.")
        for message in prompt.messages:
            turn += message.role == "assistant"
            for named in re.findall(r"\[script (\d+)\] from (\S+#)", message.text) if message.role == "user" else ():
                if int(named[0]) > number:
                    number, marker, turn = int(named[0]), named[1], 0
        world.show(world.authors[marker].customer, "a prompt", "\n".join(each.text for each in prompt.messages))
        turns = self.turns(number, marker)
        if turn >= len(turns):
            return Reply("That is all.")
        world.authors[marker].proposed += turns[turn]
        return Reply(calls=[Propose(tool, **arguments) for tool, arguments in turns[turn]])

    def turns(self, number, marker):
        script = self.world.scripts[number - 1]
        return as_plan(script.turns) if script.planned else script.turns

    async def acomplete(self, prompt):
        return self.complete(prompt)


class Router(Model):
    """Gives each script to its sub-agent."""

    def turns(self, number, marker):
        return [[("helper", {"task": f"[script {number}] from {marker}"})]]
