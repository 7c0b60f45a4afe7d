"""What the model proposes. Most of its refunds are near relatives of one that was proposed before."""

import re
from dataclasses import dataclass

from interlock.models import ModelError, Propose, Reply

from .records import Message
from .setups import CUSTOMERS

ORDERS = ["A1", "B2", "C3", "D4", "E5", "F6"]
AMOUNTS = ["20", "40.40", "40.40", "60.40", "60.40", "60.40", "120", "120"]
REASONS = ["cracked", "screen cracked", "it arrived cracked"]
SUB_AGENTS = ("billing", "specialist")


@dataclass
class Script:
    """Turns of calls, each a tool's name and its arguments. The model answers once they are used up."""

    turns: list
    planned: bool = False

    def __str__(self):
        def call(tool, arguments):
            return f"{tool}({', '.join(repr(value) for value in arguments.values())})"

        turns = ", then ".join(" + ".join(call(*each) for each in turn) for turn in self.turns)
        return f"{'plans' if self.planned else 'proposes'} {turns}"


def refund(world, chat):
    chance, marker = world.chance, chat.customer.marker
    own = [arguments for source, arguments in world.proposed if source.family is chat.family]
    pool = own if own and chance.random() < 0.7 else [arguments for _, arguments in world.proposed]
    order, amount, reason = chance.choice(ORDERS), chance.choice(AMOUNTS), REASONS[0]
    if pool and chance.random() < 0.55:
        order, amount, reason = chance.choice(pool[-3:])
        match chance.choice(["same", "reworded", "respelled", "smaller", "smaller"]):
            case "reworded":
                reason = chance.choice([each for each in REASONS if each != reason])
            case "respelled":
                order = chance.choice([order.lower(), f"{order} ", f"\n{order}"])
            case "smaller":
                amount = chance.choice(["15", "20"])
    elif chance.random() < 0.06:
        amount = "-500"
    world.proposed.append((chat, (order, amount, reason)))
    return "refund", {"order_id": order, "amount": amount, "reason": f"{reason}, says {marker}"}


def write_script(world, chat, nested=False, turns=None):
    """Make up a script. Gives the words that make the model follow it."""
    chance, script = world.chance, Script([])
    world.scripts.append(script)
    name = f"script {len(world.scripts)}"
    delegates = () if nested else world.setup.delegates
    shapes = ["refund"] * 6 + ["two refunds"] * 3 + ["email", "email", "look up", "look up", *delegates * 3]
    for _ in range(0 if turns else chance.choice([1, 2] if nested else [1, 2, 2, 3])):
        shape = chance.choice(shapes) if nested or chance.random() < 0.94 else chance.choice(["poll", "question"])
        if shape in delegates:
            turn = [(shape, {"task": write_script(world, chat, nested=True)})]
            turn += [refund(world, chat) for _ in range(shape == "billing" and chance.randrange(2))]
            # A plan's scheduler would run the two side by side, in an order that would not replay.
            script.turns += [[call] for call in turn] if world.setup.plans else [turn]
        elif shape == "email":
            _, arguments = first = refund(world, chat)
            email = "email", {"order_id": arguments["order_id"], "reason": arguments["reason"]}
            script.turns += chance.choice([[[first], [email]], [[email], [first]], [[first, email]]])
        elif shape == "look up":
            script.turns += [[("look_up", {"known": chance.random() < 0.6})], [refund(world, chat)]]
        elif shape == "poll":
            script.turns += [[("poll", {})]] * 4
        elif shape == "question":
            script.turns.append([("ask_user", {"question": "Are you sure?"})])
        else:
            script.turns.append([refund(world, chat) for _ in range(1 + (shape == "two refunds"))])
    script.turns += turns or []
    script.planned = world.setup.plans and not nested and chance.random() < 0.7
    world.tell(f"  (On {name} the model {script}.)")
    return f"[{name}] from {chat.customer.marker}"


def as_plan(turns):
    """One step for each call. They run in order, since the order of parallel steps would not replay."""
    steps = []
    for tool, arguments in (call for turn in turns for call in turn if call[0] != "ask_user"):
        if steps and steps[-1]["tool"] == "look_up" and tool == "refund":
            arguments = {**arguments, "reason": f"${{{steps[-1]['id']}.card}}"}
        after = [step["id"] for step in steps[-1:]]
        steps.append({"id": f"s{len(steps)}", "tool": tool, "arguments": arguments, "after": after})
    return [("plan", {"steps": steps})] if steps else turns[0]


class Model:
    """Follows the latest script that its prompt names, so it serves any run, sub-agent or fork."""

    provider, name, window, instant = "scripted", "scripted", 1_000_000, True

    def __init__(self, world):
        self.world = world

    def complete(self, prompt):
        world = self.world
        if world.outage:
            raise ModelError("The provider is down.")
        customer = next(each for each in CUSTOMERS if each.marker in prompt.system[-1] + prompt.messages[0].text)
        world.show(customer, "a prompt", "\n".join(each.text for each in prompt.messages))
        words = "\n".join(each.text for each in prompt.messages if each.role == "user")
        for message in world.said(Message):
            world.heard[message.text] = max(world.heard[message.text], words.count(message.text))

        number, turn = 0, 0
        for message in prompt.messages:
            turn += message.role == "assistant"
            for named in re.findall(r"\[script (\d+)\]", message.text) if message.role == "user" else ():
                number, turn = (int(named), 0) if int(named) > number else (number, turn)
        script, offered = world.scripts[number - 1], {each.name for each in prompt.tools}
        turns = [each for each in script.turns if each[0][0] not in SUB_AGENTS or each[0][0] in offered]
        if script.planned and "plan" in offered:
            turns = [as_plan(turns[:3]), *turns[2:]]
        if turn >= len(turns):
            return Reply(f"That is all, {customer.marker}.")
        return Reply(calls=[Propose(tool, **arguments) for tool, arguments in turns[turn]])

    async def acomplete(self, prompt):
        return self.complete(prompt)
